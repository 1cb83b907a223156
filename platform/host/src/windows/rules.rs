//! The decisions and the texts for Windows.

use std::time::Duration;

use crate::Verdict;

/// A session in which somebody is logged in, at the screen or remotely.
pub(crate) struct Session {
    pub id: u32,
    pub is_locked: bool,
    /// The time since its last input, or why that is not known.
    pub idle: Result<Duration, String>,
}

/// Waking the machine counts as input, since whoever woke it has not yet had time to unlock it.
pub(crate) fn judge(sessions: &[Session], since_waking: Option<Duration>, idle_after: Duration) -> Verdict {
    let mut verdict = Verdict { is_in_use: since_waking.is_some_and(|it| it < idle_after), trouble: None };
    for Session { id, idle, .. } in sessions.iter().filter(|session| !session.is_locked) {
        verdict.is_in_use |= !idle.as_ref().is_ok_and(|idle| *idle >= idle_after);
        if let Err(why) = idle {
            verdict.trouble = Some(format!(
                "`covey presence` does not answer in session {id} ({why}), so that counts as in use while it is unlocked"
            ));
        }
    }
    verdict
}

/// A command line that programs split back into these words.
pub(crate) fn command_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quote = |word: &str| {
        // Backslashes are special only before a quotation mark.
        let close = |part: &str| format!("{part}{}", &part[part.trim_end_matches('\\').len()..]);
        format!("\"{}\"", Vec::from_iter(word.split('"').map(close)).join("\\\""))
    };
    Vec::from_iter(words.into_iter().map(quote)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unlocked_session_is_in_use_unless_it_is_known_to_be_idle() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        for (is_locked, idle, woken, expected) in [
            (false, Some(1), None, (true, false)),
            (false, Some(9), None, (false, false)),
            (false, None, None, (true, true)),
            (true, Some(1), None, (false, false)),
            (true, None, None, (false, false)),
            (true, None, Some(1), (true, false)),
            (false, Some(9), Some(9), (false, false)),
        ] {
            let session = Session { id: 1, is_locked, idle: idle.map(minutes).ok_or_else(String::new) };
            let verdict = judge(&[session], woken.map(minutes), minutes(5));
            assert_eq!(
                (verdict.is_in_use, verdict.trouble.is_some()),
                expected,
                "{is_locked} {idle:?} {woken:?}"
            );
        }
        assert_eq!(judge(&[], None, minutes(5)), Verdict::default());
    }

    #[test]
    fn each_word_stays_one_argument() {
        assert_eq!(
            command_line([r"C:\a b\x.exe", "", r#"say "hi""#, r"dir\", r#"a\"b"#, "& %PATH%"]),
            r#""C:\a b\x.exe" "" "say \"hi\"" "dir\\" "a\\\"b" "& %PATH%""#
        );
    }
}
