use super::*;

fn found(spaces: &Spaces, template: &str, attempt: u64, taking: bool) -> Vec<u64> {
    let field = |word: &str| (word != "?").then(|| Bytes::from(word.to_owned()));
    let template: Vec<_> = template.split(' ').map(field).collect();
    spaces.find("", &template, AttemptId(attempt), taking).map(|(id, _)| id.0).collect()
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
