//! Reads users' YAML and JSON files as kubectl does.
