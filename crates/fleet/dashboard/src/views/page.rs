//! Searching in a long list, and cutting it into pages.

use serde::Serialize;

const SIZE: usize = 50;

#[derive(Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Counts from 1.
    pub number: usize,
    pub size: usize,
    pub total: usize,
}

impl<T> Page<T> {
    /// A number past the end gives the last page, since the list may have shrunk. Only the items on it are `draw`n.
    pub fn of<S>(all: &[S], number: usize, draw: impl FnMut(&S) -> T) -> Self {
        let number = number.clamp(1, all.len().div_ceil(SIZE).max(1));
        let items = all.iter().skip((number - 1) * SIZE).take(SIZE).map(draw).collect();
        Self { items, number, size: SIZE, total: all.len() }
    }
}

/// Whether a text in lower case has every word of `search`.
pub fn matcher(search: &str) -> impl Fn(&str) -> bool + use<> {
    let words: Vec<_> = search.split_whitespace().map(str::to_lowercase).collect();
    move |text| words.iter().all(|word| text.contains(word))
}
