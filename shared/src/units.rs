//! Durations, sizes and times as people write and read them.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use crate::id::serde_as_text;

/// Ten years. The cap keeps every sum of a time and a duration far from overflow.
pub const MAX_MS: u64 = 3653 * 86_400_000;

/// A duration with its unit, such as `90s` or `1h30m`, held in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub u64);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds * 1000)
    }

    pub const fn duration(self) -> Duration {
        Duration::from_millis(if self.0 > MAX_MS { MAX_MS } else { self.0 })
    }

    /// The same span without its finer units, for display.
    pub fn rounded(self) -> Self {
        let unit = match self.0 {
            ..1000 => 1,
            1000..3_600_000 => 1000,
            3_600_000..86_400_000 => 60_000,
            _ => 3_600_000,
        };
        Self(self.0 / unit * unit)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let bad = || {
            format!(
                "`{text}` is not a duration; write a number and a unit, such as 30s, 10m, 1h30m or 7d"
            )
        };
        // To humantime, a capital M means months.
        if text.contains('M') || text.len() > 40 {
            return Err(bad());
        }
        let parsed = humantime::parse_duration(text).map_err(|_| bad())?;
        match u64::try_from(parsed.as_millis()) {
            Ok(ms) if ms <= MAX_MS => Ok(Self(ms)),
            _ => Err(format!("`{text}` is too long; the most is 10 years")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.0;
        for (unit, ms) in [
            ("d", 86_400_000),
            ("h", 3_600_000),
            ("m", 60_000),
            ("s", 1000),
            ("ms", 1),
        ] {
            if rest >= ms {
                write!(f, "{}{unit}", rest / ms)?;
                rest %= ms;
            }
        }
        Ok(())
    }
}
serde_as_text!(Span);

/// A number of bytes, such as `64MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() < 1 << 60 => Ok(Self(size.as_u64())),
            _ => Err(format!(
                "`{text}` is not a size; write it like 512KiB, 64MiB or 4GiB"
            )),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&bytesize::ByteSize(self.0).to_string().replace(".0 ", " "))
    }
}

impl serde::Serialize for Size {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}B", self.0))
    }
}

impl<'de> serde::Deserialize<'de> for Size {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

/// Some nodes: a number, such as `3`, or a part of all, such as `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Count(u32),
    Percent(u8),
}

impl Share {
    /// Rounded down.
    pub fn of(self, all: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (u64::from(all) * u64::from(percent) / 100) as u32,
        }
    }

    pub fn is_zero(self) -> bool {
        self.of(100) == 0
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().strip_suffix('%') {
            Some(percent) => percent
                .trim()
                .parse()
                .ok()
                .filter(|percent| *percent <= 100)
                .map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        }
        .ok_or_else(|| {
            format!(
                "`{}` is not a number of nodes; write it like 3 or 25%",
                crate::text::shorten(text, 40)
            )
        })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

serde_as_text!(Share);

/// Milliseconds since 1970 by the server's clock, written as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema), schema(value_type = String, format = DateTime))]
pub struct Time(pub i64);

impl Time {
    pub fn from_system(time: std::time::SystemTime) -> Self {
        Self(
            time.duration_since(UNIX_EPOCH)
                .map_or(0, |since| since.as_millis() as i64),
        )
    }

    pub fn plus(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0.min(MAX_MS) as i64))
    }

    pub fn minus(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0.min(MAX_MS) as i64))
    }

    /// As a clock shows it that is `behind`, which may be by decades.
    pub fn on_clock(self, behind: Span) -> Self {
        Self(self.0.saturating_sub_unsigned(behind.0))
    }

    /// Zero when `earlier` is later.
    pub fn since(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END_OF_YEAR_9999: i64 = 253_402_300_799_999;
        let since = Duration::from_millis(self.0.clamp(0, END_OF_YEAR_9999) as u64);
        humantime::format_rfc3339_millis(UNIX_EPOCH + since).fmt(f)
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        humantime::parse_rfc3339(text)
            .map(Self::from_system)
            .map_err(|_| format!("`{text}` is not a time like 2027-01-31T12:00:00Z"))
    }
}
serde_as_text!(Time);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_plain_unit() {
        assert_eq!("1h 30m".parse(), Ok(Span::seconds(5400)));
        assert_eq!(Span(90_500).to_string(), "1m30s500ms");
        for bad in ["10", "5M", "-1s", "", "soon", "99y"] {
            assert!(bad.parse::<Span>().is_err(), "{bad}");
        }
    }
}
