use proptest::prelude::*;

use super::*;

fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn prints_the_canonical_form() {
    for (input, expected) in [
        ("0Gi", "0"),
        ("+1000m", "1"),
        ("0.5", "500m"),
        (".1m", "100u"),
        ("1000", "1k"),
        ("1024", "1024"),
        ("5.", "5"),
        ("1.5Gi", "1536Mi"),
        ("1024Mi", "1Gi"),
        ("0.5Ki", "512"),
        ("1.0001Ki", "1024102400u"),
        ("-2048Ki", "-2Mi"),
        ("12e6", "12e6"),
        ("1E4", "10e3"),
        ("1e0", "1"),
        ("5e-1", "500e-3"),
        ("1E", "1E"),
        ("1000E", "1000E"),
        ("0.0000000001", "1n"),
        ("-1e-99999", "-1e-9"),
        ("9Ei", "9223372036854775807"),
    ] {
        assert_eq!(quantity(input).to_string(), expected, "{input}");
    }
}

#[test]
fn refuses_what_is_not_a_quantity() {
    for input in ["", ".", "-", "Gi", "1gi", "1K", "1 Gi", "1e", "1e1.5", "1.2.3", "--1", "١"] {
        assert!(input.parse::<Quantity>().is_err(), "{input}");
    }
}

#[test]
fn rounds_up_and_saturates() {
    assert_eq!((quantity("1001u").milli(), quantity("1001m").value(), quantity("-1m").value()), (2, 2, -1));
    assert_eq!((quantity("1e99999999999") * i64::MAX + quantity("1")).value(), i64::MAX);
}

#[test]
fn a_sum_keeps_the_first_notation() {
    assert_eq!(["1Gi", "536870912"].map(quantity).into_iter().sum::<Quantity>().to_string(), "1536Mi");
}

#[test]
fn reads_strings_and_numbers() {
    let read: Vec<Quantity> = serde_json::from_str(r#"["1Ki", 2, 0.25, -3]"#).unwrap();
    assert_eq!(serde_json::to_string(&read).unwrap(), r#"["1Ki","2","250m","-3"]"#);
}

fn quantities() -> impl Strategy<Value = Quantity> {
    r"-?[0-9]{1,9}(\.[0-9]{0,12})?([KMGTP]i|[numkMGTP]|e-?[0-9])?".prop_map(|text| quantity(&text))
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn printing_loses_nothing(q in quantities()) {
        prop_assert_eq!(quantity(&q.to_string()), q);
    }

    #[test]
    fn arithmetic_is_exact(a in quantities(), b in quantities()) {
        prop_assert_eq!(a + b - b, a);
        prop_assert_eq!(a * 3, a + a + a);
        prop_assert_eq!(a < b, (a - b).is_negative());
    }

    #[test]
    fn extreme_values_keep_their_order(text in r"-?[0-9]{1,60}(Ei|E|e-?[0-9]{1,18})", factor in 1..i64::MAX) {
        let q = quantity(&text);
        let larger = q * factor + q;
        prop_assert_eq!(quantity(&larger.to_string()).is_negative(), q.is_negative());
        prop_assert_eq!(larger.milli().signum(), q.value().signum());
    }
}
