//! The hub's own objects, and joining clusters to it.
