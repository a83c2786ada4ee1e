use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value as Tree, value::RawValue};

use super::*;

fn scan(text: &str, max_depth: usize) -> Result<(String, u64)> {
    let (mut scanner, mut out) = (Scanner::new(text), Vec::new());
    let value = scanner.value::<true>(max_depth)?;
    scanner.finish()?;
    value.write_compact(&mut out);
    Ok((String::from_utf8(out).unwrap(), value.digest))
}

fn digest(text: &str) -> u64 {
    scan(text, 256).unwrap().1
}

fn trees() -> impl Strategy<Value = Tree> {
    let text = || r#"[a" \\\n{\[\]},:é]{0,12}"#;
    let leaves = prop_oneof![Just(Tree::Null), (0..3).prop_map(Tree::from), text().prop_map(Tree::from)];
    leaves.prop_recursive(5, 40, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Tree::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Tree::from_iter),
        ]
    })
}

fn with_keys_reversed(tree: &Tree) -> String {
    let member = |(key, value)| format!("{}:{}", text(key), with_keys_reversed(value));
    match tree {
        Tree::Array(items) => format!("[{}]", items.iter().map(with_keys_reversed).collect::<Vec<_>>().join(",")),
        Tree::Object(members) => format!("{{{}}}", members.iter().rev().map(member).collect::<Vec<_>>().join(",")),
        leaf => leaf.to_string(),
    }
}

#[test]
fn tokens_are_kept_as_sent() {
    let sent = "[ 9007199254740993 ,\r\n\t1.10, \"\\u0000 \\ud83d\\\\\" , 1E+2 ]";
    assert_eq!(scan(sent, 1).unwrap().0, r#"[9007199254740993,1.10,"\u0000 \ud83d\\",1E+2]"#);
}

#[test]
fn depth_counts_containers_and_not_brackets_in_strings() {
    assert!(scan(r#"[{"a":"[[[["},[]]"#, 2).is_ok());
    assert!(scan("[[[]]]", 2).is_err());
}

#[test]
fn errors_say_where_and_quote_nothing() {
    let message = |text| scan(text, 9).unwrap_err().message;
    assert_eq!(message("[\"é\",\n \"é\" hunter2]"), "expected a comma or ] at line 2, column 6");
    assert_eq!(message("{\"a\":01}"), "expected a comma or } at column 7");
    assert_eq!(message("{\"a\":"), "the JSON ends too soon: expected a JSON value");
}

#[test]
fn digest_tells_apart_what_differs() {
    let arrays = ["[1,2]", "[2,1]", "[[1],2]", "[1,[2]]", "[[1,2]]", "[]", "[[]]", "{}", "1", "1.0", "\"1\""];
    let objects = [r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#, r#"{"a":{"b":1}}"#, r#"{"b":{"a":1}}"#, r#"{"a":{},"b":1}"#];
    let distinct: std::collections::BTreeSet<_> = arrays.iter().chain(&objects).map(|text| digest(text)).collect();
    assert_eq!(distinct.len(), arrays.len() + objects.len());
}

#[test]
fn stored_digests_stay_valid() {
    assert_eq!(digest(r#"{"text":"ok","list":[1,{"a":null}]}"#), 13065716040179771608);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn pretty_text_compacts_to_what_a_serializer_writes(tree in trees()) {
        prop_assert_eq!(scan(&format!("{tree:#}"), 256).unwrap(), (tree.to_string(), digest(&tree.to_string())));
    }

    #[test]
    fn digests_are_equal_exactly_when_values_are(a in trees(), b in trees()) {
        prop_assert_eq!(digest(&a.to_string()), digest(&with_keys_reversed(&a)));
        prop_assert_eq!(digest(&a.to_string()) == digest(&b.to_string()), a == b);
    }

    #[test]
    fn a_damaged_value_is_judged_as_serde_json_judges_it(tree in trees(), at: prop::sample::Index, noise in r#"[-+.01eEu"\\\t\x0c{\[\]},: é]{0,2}"#) {
        let mut text: Vec<char> = tree.to_string().chars().collect();
        let at = at.index(text.len());
        text.splice(at..at + noise.len() % 2, noise.chars());
        let text = String::from_iter(text);
        prop_assert_eq!(scan(&text, 256).is_ok(), serde_json::from_str::<&RawValue>(&text).is_ok(), "{}", text);
    }

    #[test]
    fn a_number_is_judged_as_serde_json_judges_it(text in "[-+.019eE]{1,6}") {
        prop_assert_eq!(scan(&text, 1).is_ok(), serde_json::from_str::<&RawValue>(&text).is_ok(), "{}", text);
    }
}
