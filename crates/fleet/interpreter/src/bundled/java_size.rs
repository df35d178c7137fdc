//! Sizes as Flink and Spark write them: `512m`, `2gb`, `1 GiB`. Every unit is a power of 1024, in any letter case.

pub(super) const MEBIBYTE: u64 = 1 << 20;

/// The size in bytes. A bare number counts in `unit`.
pub(super) fn parse(text: &str, unit: u64) -> Option<f64> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit: u64 = match text.strip_prefix(number)? {
        "" => unit,
        "b" => 1,
        "k" | "kb" | "ki" | "kib" => 1 << 10,
        "m" | "mb" | "mi" | "mib" => 1 << 20,
        "g" | "gb" | "gi" | "gib" => 1 << 30,
        "t" | "tb" | "ti" | "tib" => 1 << 40,
        _ => return None,
    };
    let bytes = number.trim_end().parse::<f64>().ok()? * unit as f64;
    (bytes.is_finite() && bytes >= 0.0).then_some(bytes)
}

/// The text of a Kubernetes quantity, to a thousandth of a mebibyte.
pub(super) fn quantity(bytes: f64) -> String {
    format!("{:.3}Mi", bytes / MEBIBYTE as f64)
}
