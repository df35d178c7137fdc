//! One description of a Kubernetes control plane.
