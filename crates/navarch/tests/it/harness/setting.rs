//! Numbers that the environment may give a test.

pub fn setting(variable: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{variable} is {text:?}; set it to a whole number"))
}
