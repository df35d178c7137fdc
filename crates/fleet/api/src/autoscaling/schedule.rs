//! Five-field cron in a time zone. Admission and the controller read a schedule by this alone.

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ToSpan};

use super::cron::CronRule;
use crate::validate::Fault;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// The longest wait for a 29 February.
const HORIZON_DAYS: usize = 8 * 366;

pub struct Schedule {
    minutes: Values,
    hours: Values,
    days: Values,
    months: Values,
    weekdays: Values,
    zone: TimeZone,
}

/// The values of one field.
#[derive(Clone, Copy, Default)]
struct Values {
    bits: u64,
    is_wildcard: bool,
}

impl Schedule {
    /// The fault names a field of the rule.
    pub fn of(rule: &CronRule) -> Result<Self, Fault> {
        let fault = |field: &str, problem: String| Fault { field: field.into(), problem };
        let zone = crate::time::zone(rule.time_zone.as_deref().unwrap_or_default())
            .ok_or_else(|| fault("timeZone", "is not a time zone; use a name such as Europe/Oslo".into()))?;
        Self::parse(&rule.schedule, zone).map_err(|problem| fault("schedule", problem))
    }

    fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        let text = match text.trim() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            text => text,
        };
        let [minutes, hours, days, months, weekdays] = Vec::from_iter(text.split_whitespace())[..] else {
            return Err("needs five fields (minute, hour, day, month, weekday), as in `0 8 * * mon-fri`".into());
        };
        let mut schedule = Self {
            minutes: Values::parse(minutes, "minute", (0, 59), &[])?,
            hours: Values::parse(hours, "hour", (0, 23), &[])?,
            days: Values::parse(days, "day", (1, 31), &[])?,
            months: Values::parse(months, "month", (1, 12), &MONTHS)?,
            weekdays: Values::parse(weekdays, "weekday", (0, 6), &WEEKDAYS)?,
            zone,
        };
        // Many crons also take 7 for Sunday.
        schedule.weekdays.bits |= schedule.weekdays.bits >> 7;
        match schedule.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err("never comes; choose a day that the month has".into()),
        }
    }

    /// A time that daylight saving skips comes at the jump, and one that it repeats comes once.
    pub fn next_after(&self, moment: Timestamp) -> Option<Timestamp> {
        let start = self.zone.to_datetime(moment);
        let dates = start.date().series(1.day()).take(HORIZON_DAYS).filter(|date| self.comes_on(*date));
        let times = dates.flat_map(|date| {
            self.hours.iter().flat_map(move |hour| self.minutes.iter().map(move |minute| date.at(hour, minute, 0, 0)))
        });
        times.filter(|time| *time > start).filter_map(|time| self.instant(time)).find(|instant| *instant > moment)
    }

    fn comes_on(&self, date: Date) -> bool {
        let (day, weekday) = (self.days.has(date.day()), self.weekdays.has(date.weekday().to_sunday_zero_offset()));
        let either_suffices = !self.days.is_wildcard && !self.weekdays.is_wildcard;
        self.months.has(date.month()) && if either_suffices { day || weekday } else { day && weekday }
    }

    fn instant(&self, time: DateTime) -> Option<Timestamp> {
        let ambiguous = self.zone.to_ambiguous_timestamp(time);
        let earlier = ambiguous.earlier().ok()?;
        match ambiguous.offset() {
            AmbiguousOffset::Gap { .. } => Some(self.zone.following(earlier).next()?.timestamp()),
            _ => Some(earlier),
        }
    }
}

impl Values {
    fn parse(text: &str, what: &str, (min, max): (usize, usize), names: &[&str]) -> Result<Self, String> {
        let highest = if names == WEEKDAYS { 7 } else { max };
        let number = |word: &str| {
            let named = names.iter().position(|name| name.eq_ignore_ascii_case(word)).map(|position| min + position);
            named.or(word.parse().ok()).filter(|number| (min..=highest).contains(number))
        };
        let part = |text: &str| {
            let (range, step) = match text.split_once('/') {
                Some((range, step)) => (range, Some(step.parse::<usize>().ok().filter(|step| *step > 0)?)),
                None => (text, None),
            };
            let is_all = range == "*" || range == "?";
            let (first, last) = match range.split_once('-') {
                _ if is_all => (min, max),
                Some((first, last)) => (number(first)?, number(last)?),
                None if step.is_some() => (number(range)?, max),
                None => (number(range)?, number(range)?),
            };
            let step = step.unwrap_or(1);
            let bits = (first..=last).step_by(step).fold(0, |bits, value| bits | (1_u64 << value));
            (bits != 0).then_some(Self { bits, is_wildcard: is_all && step == 1 })
        };
        text.split(',').try_fold(Self::default(), |all, text| {
            let problem = || format!("has {text:?} for the {what}; use {min} to {max}, `*`, a range or a step");
            let part = part(text).ok_or_else(problem)?;
            Ok(Self { bits: all.bits | part.bits, is_wildcard: all.is_wildcard || part.is_wildcard })
        })
    }

    fn has(self, value: i8) -> bool {
        self.bits & (1 << value) != 0
    }

    fn iter(self) -> impl Iterator<Item = i8> {
        (0..60).filter(move |value| self.has(*value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `times` are in UTC: a start, and the firings that follow it.
    #[track_caller]
    fn check(text: &str, zone: &str, times: &str) {
        let schedule = Schedule::parse(text, crate::time::zone(zone).unwrap()).unwrap();
        let times = Vec::from_iter(times.split(' ').map(|time| format!("{time}:00Z").parse::<Timestamp>().unwrap()));
        times.windows(2).for_each(|pair| assert_eq!(schedule.next_after(pair[0]), Some(pair[1])));
    }

    #[test]
    fn fields_take_lists_ranges_steps_and_names() {
        check("*/1 * * * ?", "", "2030-01-01T23:59 2030-01-02T00:00");
        check("10/25 8,20 * * MON-fri", "", "2030-01-04T20:10 2030-01-04T20:35 2030-01-07T08:10");
        check("0 0 29 feb *", "", "2096-03-01T00:00 2104-02-29T00:00");
        check("@weekly", "Asia/Tokyo", "2030-01-01T00:00 2030-01-05T15:00");
        check("0 0 * * 7", "", "2030-01-01T00:00 2030-01-06T00:00");
    }

    #[test]
    fn of_two_restricted_day_fields_either_suffices() {
        check("0 0 2 * fri", "", "2030-01-01T00:00 2030-01-02T00:00 2030-01-04T00:00");
    }

    #[test]
    fn a_skipped_time_comes_at_the_jump_and_a_repeated_one_once() {
        check("0,30 2 * * *", "Europe/Oslo", "2030-03-30T12:00 2030-03-31T01:00 2030-04-01T00:00");
        check("30 2 * * *", "Europe/Oslo", "2030-10-26T12:00 2030-10-27T00:30 2030-10-28T01:30");
        check("30 2 * * *", "Europe/Oslo", "2030-10-27T01:10 2030-10-28T01:30");
    }

    #[test]
    fn what_would_never_run_is_refused() {
        for text in
            ["", "* * * * * *", "@5minutes", "0 0 L * *", "60 * * * *", "*/0 * * * *", "5-1 * * * *", "0 0 30 2 *"]
        {
            assert!(Schedule::parse(text, TimeZone::UTC).is_err(), "{text}");
        }
    }
}
