//! When a stage may start: its weekly windows and its freezes.

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Stage;
use crate::is_default;
use crate::validate::Field;

/// A time of day that comes every week.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// The days on which it opens. None means every day.
    #[serde(default, skip_serializing_if = "is_default")]
    pub days: Vec<Day>,
    /// When it opens, such as 09:00.
    pub start: String,
    /// When it closes. A time that is not after start is on the next day.
    pub end: String,
}

/// A day of the week.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// One period without changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Freeze {
    /// Its first day, such as 2030-12-20, or its first moment, such as 2030-12-20T16:00.
    pub start: String,
    /// Its last day, or the moment at which it ends.
    pub end: String,
    /// Shown to whoever waits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
}

/// Why a stage takes no change now.
#[derive(Clone, Debug, PartialEq)]
pub struct Closed<'a> {
    /// `None` if it is only outside its windows.
    pub freeze: Option<&'a Freeze>,
    /// When it is next in a window and in no freeze.
    pub until: Timestamp,
}

impl Stage {
    /// A stage that `has_started` goes on when its window closes, and stops for a freeze.
    pub fn closed(&self, now: Timestamp, has_started: bool) -> Option<Closed<'_>> {
        if self.windows.is_empty() && self.freezes.is_empty() {
            return None;
        }
        let Some(zone) = self.zone() else { return Some(Closed { freeze: None, until: Timestamp::MAX }) };
        let freeze_at = |moment| {
            let mut periods = self.freezes.iter().filter_map(|it| Some((it, it.period(&zone)?)));
            periods.find(|(_, (start, end))| (*start..*end).contains(&moment)).map(|(it, (_, end))| (it, end))
        };
        let mut until = now;
        loop {
            if !has_started && !self.windows.is_empty() {
                let openings = self.windows.iter().filter_map(|window| window.next_open(until, &zone));
                until = openings.min().unwrap_or(Timestamp::MAX);
            }
            match freeze_at(until) {
                Some((_, end)) => until = end,
                None => break,
            }
        }
        (until > now).then(|| Closed { freeze: freeze_at(now).map(|(freeze, _)| freeze), until })
    }

    fn zone(&self) -> Option<TimeZone> {
        crate::time::zone(&self.time_zone)
    }

    pub(super) fn check_times(&self, stage: &Field) {
        let zone = self.zone();
        stage.at("timeZone").require(zone.is_some(), "is not a time zone; use a name such as Europe/Oslo");
        let zone = zone.unwrap_or(TimeZone::UTC);
        for (field, window) in stage.each("windows", &self.windows) {
            for (name, text) in [("start", &window.start), ("end", &window.end)] {
                field.at(name).require(time_of_day(text).is_some(), "is not a time of day; write one such as 09:00");
            }
        }
        for (field, freeze) in stage.each("freezes", &self.freezes) {
            for (name, text) in [("start", &freeze.start), ("end", &freeze.end)] {
                let problem = "is not a date; write one such as 2030-12-20 or 2030-12-20T16:00";
                field.at(name).require(moment(text, &zone, 0).is_some(), problem);
            }
            let is_reversed = freeze.period(&zone).is_some_and(|(start, end)| end <= start);
            field.at("end").require(!is_reversed, "is not after start; swap or correct them");
        }
    }
}

impl Window {
    /// `from` itself, if the window is open then.
    fn next_open(&self, from: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let (start, end) = (time_of_day(&self.start)?, time_of_day(&self.end)?);
        let at = |day: Date, time| zone.to_timestamp(day.to_datetime(time)).ok();
        let yesterday = zone.to_datetime(from).date().yesterday().ok()?;
        // Two weeks, since a change to summer time can swallow one whole window.
        let mut days = yesterday.series(1.day()).take(16).filter(|day| self.opens_on(day.weekday()));
        days.find_map(|day| {
            let last_day = if end <= start { day.tomorrow().ok()? } else { day };
            let opening = at(day, start)?.max(from);
            (opening < at(last_day, end)?).then_some(opening)
        })
    }

    fn opens_on(&self, weekday: Weekday) -> bool {
        self.days.is_empty() || self.days.iter().any(|day| *day as i8 == weekday.to_monday_zero_offset())
    }
}

impl Freeze {
    fn period(&self, zone: &TimeZone) -> Option<(Timestamp, Timestamp)> {
        moment(&self.start, zone, 0).zip(moment(&self.end, zone, 1))
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    if text == "24:00" { Some(Time::midnight()) } else { Time::strptime("%H:%M", text).ok() }
}

/// A bare date stands for the midnight that is `days` after its start.
fn moment(text: &str, zone: &TimeZone, days: i32) -> Option<Timestamp> {
    let local = || match Date::strptime("%Y-%m-%d", text) {
        Ok(date) => date.checked_add(days.days()).ok().map(DateTime::from),
        Err(_) => text.parse::<DateTime>().ok(),
    };
    text.parse().ok().or_else(|| zone.to_timestamp(local()?).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `expected` is when the stage opens, if it is closed at `now`. Both are in UTC.
    #[track_caller]
    fn check(times: &Value, now: &str, has_started: bool, expected: Option<&str>) {
        let mut stage = times.clone();
        stage["name"] = "prod".into();
        let stage: Stage = serde_json::from_value(stage).unwrap();
        let parse = |text: &str| format!("{text}:00Z").parse::<Timestamp>().unwrap();
        assert_eq!(stage.closed(parse(now), has_started).map(|closed| closed.until), expected.map(parse));
    }

    #[test]
    fn a_window_follows_its_zones_summer_time() {
        let days = ["Mon", "Tue", "Wed", "Thu"];
        let office = json!({"timeZone": "Europe/Oslo", "windows": [{"days": days, "start": "9:00", "end": "16:00"}]});
        check(&office, "2030-03-28T08:00", false, None);
        check(&office, "2030-03-28T15:00", false, Some("2030-04-01T07:00"));
        check(&office, "2030-03-28T15:00", true, None);
    }

    #[test]
    fn a_window_may_run_past_midnight() {
        let night = json!({"windows": [{"days": ["Fri"], "start": "22:00", "end": "02:00"}]});
        check(&night, "2030-03-30T01:59", false, None);
        check(&night, "2030-03-30T02:00", false, Some("2030-04-05T22:00"));
        check(&json!({"windows": [{"start": "00:00", "end": "24:00"}]}), "2030-03-30T23:59", false, None);
    }

    #[test]
    fn a_freeze_takes_in_its_last_day_and_stops_a_stage_that_has_started() {
        let freezes = json!([{"start": "2030-12-20T16:00", "end": "2030-12-31"}, {"start": "2031-01-01", "end": "2031-01-01T12:00:00Z"}]);
        let times = json!({"freezes": freezes, "windows": [{"start": "09:00", "end": "10:00"}]});
        check(&times, "2030-12-20T09:30", false, None);
        check(&times, "2030-12-20T16:00", true, Some("2031-01-01T12:00"));
        check(&times, "2030-12-20T11:00", false, Some("2031-01-02T09:00"));
    }
}
