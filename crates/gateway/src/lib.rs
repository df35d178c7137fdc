//! Admission webhooks, the Cluster API and its proxy.
