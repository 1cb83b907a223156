//! Times of the week, such as `Mon-Fri 19:00-07:00`.

const DAY: u32 = 24 * 60;
const WEEK: u32 = 7 * DAY;
const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is no time of the week: write days, times or both, such as \"Sat-Sun\" or \"Mon-Fri 19:00-07:00\""
)]
pub struct BadHours(String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hours {
    pub texts: Vec<String>,
    /// The start, in minutes from Monday's, and the length.
    spans: Vec<(u32, u32)>,
}

fn day(text: &str) -> Option<u32> {
    DAYS.iter().position(|day| day.eq_ignore_ascii_case(text)).map(|day| day as u32)
}

fn minute(text: &str) -> Option<u32> {
    let (hour, minute) = text.split_once(':')?;
    let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok().filter(|minute| *minute < 60)?);
    Some(u32::from(hour) * 60 + u32::from(minute)).filter(|minute| *minute <= DAY)
}

/// A span that ends before it starts runs into the next day.
fn spans(text: &str) -> Option<impl Iterator<Item = (u32, u32)>> {
    let (days, times) = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [days, times] => (days, times),
        [times] if times.contains(':') => ("Mon-Sun", times),
        [days] => (days, "00:00-24:00"),
        _ => return None,
    };
    let ((first, last), (start, end)) =
        (days.split_once('-').unwrap_or((days, days)), times.split_once('-')?);
    let (first, last, start, end) = (day(first)?, day(last)?, minute(start)?, minute(end)?);
    let length = if end > start { end - start } else { end + DAY - start };
    Some((first..=first + (last + 7 - first) % 7).map(move |day| ((day * DAY + start) % WEEK, length)))
}

impl Hours {
    pub fn parse(texts: &[String]) -> Result<Self, BadHours> {
        let parsed = texts.iter().map(|text| spans(text).ok_or_else(|| BadHours(text.clone())));
        Ok(Self {
            spans: parsed.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect(),
            texts: texts.into(),
        })
    }

    /// `minute` counts from the start of Monday. With no spans at all, every time is allowed.
    pub fn allow(&self, minute: u32) -> bool {
        self.spans.is_empty()
            || self.spans.iter().any(|(start, length)| (minute + WEEK - start) % WEEK < *length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_starts_and_weeks_wrap() {
        let allow = |text: &str, day: u32, hour: u32| {
            Hours::parse(&[text.into()]).unwrap().allow(day * DAY + hour * 60)
        };
        assert_eq!(
            [(0, 6), (0, 19), (1, 6), (1, 7), (5, 6), (5, 19)].map(|(d, h)| allow(
                "Mon-Fri 19:00-07:00",
                d,
                h
            )),
            [false, true, true, false, true, false]
        );
        assert_eq!([0, 1, 4, 6].map(|day| allow("sat-mon", day, 12)), [true, false, false, true]);
        assert!(allow("22:00-6:00", 0, 5) && !allow("22:00-6:00", 0, 6));
        for text in ["", "Monday", "9-17", "Mon 25:00-26:00", "Mon 09:60-10:00", "Mon Tue Wed"] {
            assert_eq!(Hours::parse(&[text.into()]), Err(BadHours(text.into())));
        }
    }
}
