//! Matching, scheduling, overrides and rendering, each choice with its reason.
