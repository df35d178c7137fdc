//! Lists in messages, which must stay short in a fleet of hundreds.

/// Joins the first `shown` names and counts the rest: `a, b, c and 4 more`.
pub fn abridge(names: &[impl AsRef<str>], shown: usize) -> String {
    let joined = names.iter().take(shown).map(AsRef::as_ref).collect::<Vec<&str>>().join(", ");
    if names.len() > shown { format!("{joined} and {} more", names.len() - shown) } else { joined }
}
