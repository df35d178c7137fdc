//! The controllers: clusters, templates, Works and status.
