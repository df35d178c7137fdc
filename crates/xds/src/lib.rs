//! Routing rules as xDS resources, and the server that hands them to gRPC clients.
