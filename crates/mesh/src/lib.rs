//! Dataplanes, their admission, and their exchange between zones.
