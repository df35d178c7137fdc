//! `os.time` and `os.date`, always in UTC.

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};
use mlua::{Error, IntoLua, Lua, Result, Table, Value};

const MAX_FORMAT: usize = 1024;

pub(super) fn time(_: &Lua, fields: Option<Table>) -> Result<i64> {
    let Some(fields) = fields else { return Ok(Timestamp::now().as_second()) };
    let field = |name: &str, default: Option<i32>| {
        let value = fields.raw_get::<Option<i32>>(name)?.or(default).map(i64::from);
        value.ok_or_else(|| Error::runtime(format!("field '{name}' missing in date table")))
    };
    // A field may be out of range, as in `day = today + 40`, and then carries into the next.
    let months = (field("year", None)? - 1970) * 12 + field("month", None)? - 1;
    let month = Span::new().try_months(months).and_then(|months| civil::date(1970, 1, 1).checked_add(months));
    let start = month.and_then(|month| month.to_zoned(TimeZone::UTC)).map_err(Error::runtime)?;
    let hours = (field("day", None)? - 1) * 24 + field("hour", Some(12))?;
    Ok(start.timestamp().as_second() + (hours * 60 + field("min", Some(0))?) * 60 + field("sec", Some(0))?)
}

pub(super) fn date(lua: &Lua, (format, seconds): (Option<String>, Option<i64>)) -> Result<Value> {
    let time = seconds.map_or(Ok(Timestamp::now()), Timestamp::from_second).map_err(Error::runtime)?;
    let time = time.to_zoned(TimeZone::UTC);
    let format = format.as_deref().map_or("%c", |format| format.strip_prefix('!').unwrap_or(format));
    if format.len() > MAX_FORMAT {
        return Err(Error::runtime("the date format is longer than 1024 bytes"));
    }
    if !format.starts_with("*t") {
        let format = if format == "%c" { "%d %b %y %H:%M UTC" } else { format };
        return jiff::fmt::strtime::format(format, &time).map_err(Error::runtime)?.into_lua(lua);
    }
    let fields = lua.create_table_from([
        ("year", time.year()),
        ("month", time.month().into()),
        ("day", time.day().into()),
        ("hour", time.hour().into()),
        ("min", time.minute().into()),
        ("sec", time.second().into()),
        ("wday", time.weekday().to_sunday_one_offset().into()),
        ("yday", time.day_of_year()),
    ])?;
    fields.raw_set("isdst", false)?;
    Ok(Value::Table(fields))
}
