use std::collections::BTreeSet;

use super::*;

fn found(spaces: &Spaces, template: &str, attempt: u64, taking: bool) -> Vec<u64> {
    let field = |word: &str| (word != "?").then(|| Bytes::from(word.to_owned()));
    let template = Template::new(template.split(' ').map(field).collect(), "").unwrap();
    spaces.find("", &template, AttemptId(attempt), taking).map(|it| it.unwrap().0.0).collect()
}

fn filled() -> Spaces {
    let mut spaces = Spaces::default();
    for (space, object) in [("", "job 1"), ("", "job 2"), ("", "job 1 x"), ("", "jobs 1"), ("other", "job 1")]
    {
        spaces.put(space, &Vec::from_iter(object.split(' ').map(Bytes::from)));
    }
    spaces
}

#[test]
fn a_template_matches_by_space_length_and_given_fields() {
    let matches = ["job ?", "? 1", "job 3", "?"].map(|template| found(&filled(), template, 0, false));
    assert_eq!(matches, [vec![1, 2], vec![1, 4], vec![], vec![]]);
}

#[test]
fn a_take_is_hidden_from_takers_at_once_and_from_readers_when_it_commits() {
    let mut spaces = filled();
    spaces.lock(ObjectId(1), Some(AttemptId(7)));
    let views =
        [(7, false), (8, true), (8, false)].map(|(attempt, taking)| found(&spaces, "job ?", attempt, taking));
    assert_eq!(views, [vec![2], vec![2], vec![1, 2]]);
    spaces.lock(ObjectId(1), None);
    assert_eq!(found(&spaces, "job ?", 8, true), [1, 2]);
    (1..=5).for_each(|id| spaces.remove(ObjectId(id)));
    assert_eq!((found(&spaces, "? ?", 8, false), spaces.bytes()), (vec![], 0));
}

fn holds(condition: &str, object: &str) -> bool {
    let fields = Vec::from_iter(object.split(' ').map(|field| Bytes::from(field.to_owned())));
    Condition::parse(condition, fields.len()).unwrap().holds(&fields, &mut 0)
}

#[test]
fn conditions_compare_numbers_by_value_and_all_else_as_text() {
    for (condition, matching, other) in [
        ("#1 < 10", "9", "10"),
        ("#1<'10'", "1", "9"),
        ("#1 == 1e3", "1000", "1e"),
        ("#1 > 9007199254740992", "9007199254740993", "9007199254740992"),
        ("-1.5 >= #1", "-2", "-1"),
        ("#1 == nan", "nan", "NaN"),
        ("#1 != #2", "a b", "07 7"),
        ("#2 startswith #1", "ab abc", "abc ab"),
        ("#1 = 'it''s' or #1 = \"and\"", "it's", "its"),
        ("#1 == a or #1 == b and #2 == c", "a x", "b x"),
        ("(#1 == a or #1 == b) and #2 == c", "b c", "a x"),
        ("not #1 == a and not (#2 == é)", "b c", "b é"),
    ] {
        assert!(holds(condition, matching) && !holds(condition, other), "{condition}");
    }
}

#[test]
fn a_bad_condition_names_its_cause() {
    for (condition, cause) in [
        ("#3 == 1", "the template has 2"),
        ("#0 == 1", "count from #1"),
        ("$1 == 1", "two constants"),
        ("#1 == ", "its end where it needs a field or a value"),
        ("#1 == and #2 == 1", "has and where"),
        ("#1 == 1 && #2 == 1", "has && where it needs and, or"),
        ("#1 => 1", "one of =="),
        ("(#1 == 1", "or )"),
        ("#1 == 'a", "never closed"),
        (&"(".repeat(5000), "32 levels"),
        (&["#1 == 1"; 257].join(" or "), "256 comparisons"),
    ] {
        let error = Condition::parse(condition, 2).unwrap_err().to_string();
        assert!(error.contains(cause), "{condition:.40}: {error}");
    }
}

#[test]
fn the_index_finds_what_a_full_scan_would() {
    let (mut spaces, words) = (Spaces::default(), ["", "1", "01", "1.0", "10", "a", "ab", "b"]);
    let objects =
        Vec::from_iter(words.iter().flat_map(|first| words.map(|second| [*first, second].map(Bytes::from))));
    objects.iter().for_each(|object| spaces.put("", object));
    let rng = &mut fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut comparison = || {
            let (not, quote) = (["", "", "not"][rng.usize(..3)], ["", "'"][rng.usize(..2)]);
            let (relation, word) =
                (["==", "startswith", "<"][rng.usize(..3)], words[rng.usize(1..words.len())]);
            format!("{not} #{} {relation} {quote}{word}{quote}", rng.usize(1..3))
        };
        let text = [comparison(), comparison()].join([" and ", " or "][rng.usize(..2)]);
        let template = Template::new(vec![None, None], &text).unwrap();
        let found =
            BTreeSet::from_iter(spaces.find("", &template, AttemptId(0), true).map(|it| it.unwrap().1));
        let condition = Condition::parse(&text, 2).unwrap();
        let scanned = objects.iter().map(|it| &it[..]).filter(|it| condition.holds(it, &mut 0));
        assert_eq!(found, scanned.collect(), "{text}");
    }
}

#[test]
fn a_search_that_the_index_cannot_narrow_stops_at_its_limit() {
    let mut spaces = Spaces::default();
    (0..10_000).for_each(|number| spaces.put("", &[format!("k{number}").into()]));
    let costly = ["#1 == x"; 250].join(" or ");
    let search = |condition: &str| {
        let template = Template::new(vec![None], condition).unwrap();
        spaces.find("", &template, AttemptId(0), true).map(|it| it.map(drop)).collect::<Result<Vec<_>, _>>()
    };
    assert_eq!(search(&costly), Err(TooCostly));
    assert_eq!(search(&format!("#1 startswith k99 and not ({costly})")).unwrap().len(), 111);
}
