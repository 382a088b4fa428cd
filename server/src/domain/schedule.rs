//! A plan that is applied, or checked for drift, again and again.

use std::net::IpAddr;

use croner::parser::{CronParser, Seconds, Year};
use dialhome_shared::api::{self, ScheduleKind};
use dialhome_shared::id::Sha256;
use dialhome_shared::selector::Selector;
use dialhome_shared::text;
use dialhome_shared::units::{Span, Time};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

const SHORTEST: Span = Span::seconds(1);
const MAX_CRON_BYTES: usize = 200;
/// A wall clock that is further behind the last firing than this has been set back, and is believed.
const MAX_SKEW: Span = Span::seconds(3600);

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub id: String,
    pub name: String,
    pub kind: ScheduleKind,
    pub timing: Timing,
    pub operator: String,
    pub key_hash: Sha256,
    pub scope: Option<Selector>,
    /// Where its maker was, for the audit log.
    pub address: IpAddr,
    pub created_at: Time,
    /// `None` once it has stopped.
    pub next_at: Option<Time>,
    /// The wall clock's time that `next_at` stands for.
    pub next_on_clock: Time,
    pub last_run: Option<String>,
    pub is_failing: bool,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    Every(Span),
    Cron { pattern: String, zone: String },
}

/// What has come of a time that was due.
pub enum Firing {
    Issued(String),
    /// This earlier run has not ended.
    PassedOver(String),
    Refused(String),
}

impl Timing {
    pub fn new(
        every: Option<Span>,
        cron: Option<String>,
        zone: Option<String>,
    ) -> Result<Self, String> {
        match (every, cron, zone) {
            (Some(every), None, None) if every < SHORTEST => {
                Err(format!("`every` must be at least {SHORTEST}"))
            }
            (Some(every), None, None) => Ok(Self::Every(every)),
            (Some(_), None, Some(_)) => Err("`zone` is only for `cron`".to_owned()),
            (None, Some(pattern), zone) => Ok(Self::Cron {
                pattern: pattern.trim().to_owned(),
                zone: zone.map_or("UTC".to_owned(), |zone| zone.trim().to_owned()),
            }),
            _ => Err("give exactly one of `every` and `cron`".to_owned()),
        }
    }

    /// By the server's time, and by the wall clock, which that is `ahead` of. `last` are the same two of the firing
    /// before. Times that were missed are passed over.
    pub fn next(
        &self,
        last: Option<(Time, Time)>,
        now: Time,
        ahead: Span,
    ) -> Result<(Time, Time), String> {
        match (self, last) {
            (Self::Every(_), None) => Ok((now, now.on_clock(ahead))),
            (Self::Every(every), Some((last, _))) => {
                let next = last.plus(Span((now.since(last).0 / every.0.max(1) + 1) * every.0));
                Ok((next, next.on_clock(ahead)))
            }
            (Self::Cron { pattern, zone }, _) => {
                let wall = now.on_clock(ahead);
                // Another server's clock may be a little behind that of the one which chose the last time.
                let last = last
                    .map(|(_, last)| last)
                    .filter(|last| last.since(wall) < MAX_SKEW);
                let next = next_of_cron(pattern, zone, wall.max(last.unwrap_or(wall)))?;
                Ok((now.plus(next.since(wall)), next))
            }
        }
    }
}

fn next_of_cron(pattern: &str, zone: &str, after: Time) -> Result<Time, String> {
    let shown = text::shorten(pattern, 80);
    let bad = |cause: &dyn std::fmt::Display| {
        format!(
            "`{shown}` is not a cron pattern: {cause}; write minute, hour, day, month and weekday, such as `0 3 * * 0`"
        )
    };
    if pattern.len() > MAX_CRON_BYTES {
        return Err(bad(&"it is too long"));
    }
    let fields = pattern.split_whitespace().count();
    if fields != 5 && !pattern.trim().starts_with('@') {
        return Err(bad(&format!("it has {}", text::count(fields, "field"))));
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .build();
    let cron = parser.parse(pattern).map_err(|cause| {
        let cause = cause.to_string();
        let cause = cause.rsplit(": ").next().unwrap_or_default();
        bad(&cause.trim_end_matches('.').to_lowercase())
    })?;
    let zone = TimeZone::get(zone).map_err(|_| {
        format!(
            "there is no time zone `{}`; write it like Europe/Berlin",
            text::shorten(zone, 80)
        )
    })?;
    let after = Timestamp::from_second(after.0.div_euclid(1000))
        .map_err(|_| "the server's clock is out of range")?;
    let next = cron.find_next_occurrence(&after.to_zoned_datetime(zone), false);
    let next = next.map_err(|_| format!("`{shown}` names no time that will come"))?;
    Ok(Time(next.timestamp().as_millisecond()))
}

impl Schedule {
    /// Says whether it has begun to fail, or fails in a new way.
    pub fn fire(&mut self, firing: Firing, now: Time, ahead: Span) -> bool {
        let before = (self.is_failing, std::mem::take(&mut self.message));
        self.is_failing = matches!(firing, Firing::Refused(_));
        match firing {
            Firing::Issued(run) => self.last_run = Some(run),
            Firing::PassedOver(run) => {
                self.message = format!("its last run was skipped, since {run} had not ended")
            }
            Firing::Refused(cause) => self.message = text::shorten(&cause, 600),
        }
        match self.timing.next(
            self.next_at.map(|last| (last, self.next_on_clock)),
            now,
            ahead,
        ) {
            Ok((next_at, on_clock)) => {
                self.next_at = Some(next_at);
                self.next_on_clock = on_clock;
            }
            Err(cause) => self.stop(cause),
        }
        self.is_failing && before != (true, self.message.clone())
    }

    pub fn stop(&mut self, cause: String) {
        self.next_at = None;
        self.is_failing = true;
        self.message = cause;
    }

    pub fn view(&self) -> api::Schedule {
        let (every, cron, zone) = match self.timing.clone() {
            Timing::Every(every) => (Some(every), None, None),
            Timing::Cron { pattern, zone } => (None, Some(pattern), Some(zone)),
        };
        let status = match self.next_at {
            None => "stopped",
            Some(_) if self.is_failing => "failing",
            Some(_) => "active",
        };
        api::Schedule {
            name: self.name.clone(),
            kind: self.kind,
            every,
            cron,
            zone,
            status: status.to_owned(),
            message: self.message.clone(),
            operator: self.operator.clone(),
            created_at: self.created_at,
            next_at: self.next_at,
            last_run: self.last_run.clone(),
            last_status: None,
            last_differs: false,
            last_could_not_tell: false,
            warnings: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Time {
        Time(text.parse::<Timestamp>().unwrap().as_millisecond())
    }

    /// Each firing is a moment after it was due.
    fn firings(pattern: &str, from: &str, count: usize) -> Vec<String> {
        let timing = Timing::new(None, Some(pattern.into()), Some("Europe/Berlin".into())).unwrap();
        let first = timing.next(None, time(from), Span(0)).ok();
        let next = |last: &(Time, Time)| {
            timing
                .next(Some(*last), last.0.plus(Span(300)), Span(0))
                .ok()
        };
        let times = std::iter::successors(first, next).take(count);
        times
            .map(|(time, _)| Timestamp::from_millisecond(time.0).unwrap().to_string())
            .collect()
    }

    #[test]
    fn an_hour_that_a_clock_change_skips_or_repeats_has_one_firing() {
        assert_eq!(
            firings("30 2 * * *", "2027-03-27T12:00:00Z", 2),
            ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
        assert_eq!(
            firings("30 2 * * *", "2027-10-30T12:00:00Z", 2),
            ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
        );
        assert_eq!(
            firings("0 3 * * 0", "2027-01-01T00:00:00Z", 1),
            ["2027-01-03T02:00:00Z"]
        );
    }

    #[test]
    fn missed_times_do_not_pile_up() {
        let last = time("2027-01-01T00:00:00Z");
        let now = time("2027-01-05T00:10:00Z");
        for timing in [
            Timing::Every(Span::seconds(1800)),
            Timing::new(None, Some("*/30 * * * *".into()), None).unwrap(),
        ] {
            assert_eq!(
                timing.next(Some((last, last)), now, Span(0)).unwrap().0,
                time("2027-01-05T00:30:00Z")
            );
        }
    }

    #[test]
    fn a_clock_that_is_a_little_behind_does_not_repeat_a_time() {
        let timing = Timing::new(None, Some("0 3 * * *".into()), None).unwrap();
        let last = time("2027-01-01T03:00:00Z");
        let (_, next) = timing
            .next(Some((last, last)), last, Span::seconds(5))
            .unwrap();
        assert_eq!(next, time("2027-01-02T03:00:00Z"));
    }

    #[test]
    fn any_pattern_gets_a_later_time_or_a_cause() {
        let mut random = fastrand::Rng::with_seed(9);
        let fields = [
            "*", "*", "*", "1", "0", "31", "2", "*/0", "*/7", "5-2", "L", "1#9", "7", "MON", "é",
            "99", "1,", "?", "15W", "",
        ];
        let now = time("2027-01-01T00:00:00Z");
        let mut good = 0;
        for _ in 0..3000 {
            let pattern = [(); 5]
                .map(|()| fields[random.usize(..fields.len())])
                .join(" ");
            match next_of_cron(&pattern, "America/Santiago", now) {
                Ok(next) => good += usize::from(next > now),
                Err(cause) => assert!(
                    cause.contains("cron pattern") || cause.contains("no time"),
                    "{cause}"
                ),
            }
        }
        assert!(good > 30, "{good}");
        assert!(
            next_of_cron("0 0 31 2 *", "UTC", now)
                .unwrap_err()
                .contains("no time")
        );
    }
}
