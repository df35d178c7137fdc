//! How a user's arguments join navarch's own.

use std::collections::BTreeSet;

/// Who wins when both set a flag.
#[derive(Clone, Copy)]
pub enum Precedence {
    Ours,
    Theirs,
    /// We do, but for these flags.
    OursExcept(&'static [&'static str]),
}

/// Ours in their order, then theirs in theirs, with repeats kept.
pub fn merge(ours: Vec<String>, theirs: &[String], precedence: Precedence) -> Vec<String> {
    let yields = |flag: &String| match precedence {
        Precedence::Ours => false,
        Precedence::Theirs => true,
        Precedence::OursExcept(flags) => flags.contains(&flag.as_str()),
    };
    let fixed: BTreeSet<_> = ours.iter().filter_map(|argument| flag(argument)).filter(|flag| !yields(flag)).collect();
    let mut is_dropped = false;
    let kept = theirs.iter().filter(|argument| {
        // An item that is no flag is the value of the one before.
        is_dropped = flag(argument).map_or(is_dropped, |flag| fixed.contains(&flag));
        !is_dropped
    });
    let kept: Vec<_> = kept.cloned().collect();
    let replaced: BTreeSet<_> = kept.iter().map(|argument| flag(argument)).collect();
    ours.into_iter().filter(|argument| !replaced.contains(&flag(argument))).chain(kept).collect()
}

/// The name of the flag that an argument sets. Kubernetes' programs read `_` in one as `-`.
pub fn flag(argument: &str) -> Option<String> {
    let name = argument.strip_prefix('-')?.trim_start_matches('-');
    Some(name.split('=').next()?.replace('_', "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(theirs: &str, precedence: Precedence, expected: &str) {
        let words = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_owned));
        assert_eq!(merge(words("--a-b=1 --c=1"), &words(theirs), precedence).join(" "), expected);
    }

    #[test]
    fn a_flag_is_set_by_one_side_only() {
        check("--z=2 --c=2 --z=3", Precedence::Ours, "--a-b=1 --c=1 --z=2 --z=3");
        check("--c=2", Precedence::Theirs, "--a-b=1 --c=2");
        check("--a-b=2 --c=2 --c=3", Precedence::OursExcept(&["c"]), "--a-b=1 --c=2 --c=3");
    }

    #[test]
    fn another_spelling_is_the_same_flag() {
        check("--a_b=2 --c 2 --z 2", Precedence::Ours, "--a-b=1 --c=1 --z 2");
    }
}
