//! Control planes that run as pods.
