//! JSON to Lua and back.
//!
//! Lua has one kind of table, no null and no 64-bit integer. Each table therefore remembers the JSON that it came
//! from, and whatever a script did not touch comes back from there.

use std::collections::HashMap;
use std::ffi::c_void;

use mlua::{Error, Lua, Result, Table, Value as LuaValue};
use serde_json::{Map, Number, Value};

use super::budget::Budget;
use crate::Limit;

const MAX_DEPTH: usize = 100;
const MAX_BYTES: usize = 8 << 20;
/// What a value and a table count for beside their text, so that a result without text is bounded too.
const VALUE_BYTES: usize = 8;
const TABLE_BYTES: usize = 96;
/// Beyond this, a float no longer holds every integer.
const EXACT: f64 = (1u64 << 53) as f64;

pub(super) struct Converter<'a> {
    lua: &'a Lua,
    origins: HashMap<*const c_void, &'a Value>,
    /// Keeps the input tables alive, so that no new table gets the address of one.
    inputs: Table,
    /// Large integers by the float that stands for them.
    large: HashMap<u64, &'a Number>,
    /// Where the type of an empty table that the script made is looked up.
    references: &'a [Value],
    path: Vec<String>,
    enclosing: Vec<*const c_void>,
    bytes: usize,
}

impl<'a> Converter<'a> {
    pub(super) fn new(lua: &'a Lua, references: &'a [Value]) -> Result<Self> {
        let (origins, large, inputs) = (HashMap::new(), HashMap::new(), lua.create_table()?);
        Ok(Converter { lua, origins, inputs, large, references, path: Vec::new(), enclosing: Vec::new(), bytes: 0 })
    }

    pub(super) fn import(&mut self, value: &'a Value) -> Result<LuaValue> {
        let table = match value {
            Value::Null => return Ok(LuaValue::Nil),
            Value::Bool(flag) => return Ok(LuaValue::Boolean(*flag)),
            Value::String(text) => return self.lua.create_string(text).map(LuaValue::String),
            Value::Number(number) => {
                let float = number.as_f64().unwrap_or(f64::NAN);
                if float.abs() >= EXACT {
                    self.large.insert(float.to_bits(), number);
                }
                return Ok(LuaValue::Number(float));
            }
            Value::Array(items) => {
                let table = self.lua.create_table_with_capacity(items.len(), 0)?;
                present(items).try_for_each(|item| table.raw_push(self.import(item)?))?;
                table
            }
            Value::Object(fields) => {
                let table = self.lua.create_table_with_capacity(0, fields.len())?;
                fields.iter().try_for_each(|(key, field)| table.raw_set(key.as_str(), self.import(field)?))?;
                table
            }
        };
        self.origins.insert(table.to_pointer(), value);
        self.inputs.raw_push(&table)?;
        Ok(LuaValue::Table(table))
    }

    /// An empty table of unknown type becomes `{}`.
    pub(super) fn export(&mut self, value: &LuaValue) -> Result<Value> {
        Ok(self.value(value, None)?.unwrap_or_else(|| Map::new().into()))
    }

    /// `before` is what the input held in this place. `None` is an empty table of unknown type.
    fn value(&mut self, value: &LuaValue, before: Option<&'a Value>) -> Result<Option<Value>> {
        self.spend(VALUE_BYTES)?;
        Ok(Some(match value {
            LuaValue::Nil => Value::Null,
            LuaValue::Boolean(flag) => Value::Bool(*flag),
            LuaValue::Integer(number) => self.number(*number as f64, before)?,
            LuaValue::Number(number) => self.number(*number, before)?,
            LuaValue::String(text) => self.text(text)?.into(),
            LuaValue::Table(table) => return self.table(table, before),
            other => return Err(self.wrong(&format!("is a {}, which JSON cannot hold", other.type_name()))),
        }))
    }

    fn text(&mut self, text: &mlua::LuaString) -> Result<String> {
        self.spend(text.as_bytes().len())?;
        Ok(text.to_string_lossy())
    }

    fn number(&self, float: f64, before: Option<&Value>) -> Result<Value> {
        let untouched = before.and_then(Value::as_number).filter(|number| number.as_f64() == Some(float));
        if let Some(number) = untouched.or_else(|| self.large.get(&float.to_bits()).copied()) {
            return Ok(number.clone().into());
        }
        if float.fract() == 0.0 && float.abs() < i64::MAX as f64 {
            return Ok((float as i64).into());
        }
        Number::from_f64(float).map(Value::Number).ok_or_else(|| self.wrong("is not a finite number"))
    }

    fn table(&mut self, table: &Table, before: Option<&'a Value>) -> Result<Option<Value>> {
        let address = table.to_pointer();
        if self.enclosing.contains(&address) {
            return Err(self.wrong("is a table that contains itself"));
        }
        if self.enclosing.len() == MAX_DEPTH {
            return Err(Budget::stop(self.lua, Limit::Result));
        }
        Budget::check(self.lua)?;
        let origin = self.origins.get(&address).copied();
        let is_map = match (table.pairs::<LuaValue, LuaValue>().next().transpose()?, origin) {
            (Some((key, _)), _) => key.is_string(),
            (None, Some(origin)) => origin.is_object(),
            (None, None) => return Ok(self.empty_like_a_reference()),
        };
        self.spend(TABLE_BYTES)?;
        self.enclosing.push(address);
        let mut value = if is_map { self.map(table, origin.or(before))? } else { self.list(table, origin.or(before))? };
        self.enclosing.pop();
        restore_nulls(&mut value, origin);
        Ok(Some(value))
    }

    fn map(&mut self, table: &Table, before: Option<&'a Value>) -> Result<Value> {
        let mut fields = Map::new();
        for pair in table.pairs::<LuaValue, LuaValue>() {
            let (LuaValue::String(key), value) = pair? else { return Err(self.wrong(MIXED_KEYS)) };
            let key = self.text(&key)?;
            self.path.push(key.clone());
            let value = self.value(&value, before.and_then(|before| before.get(&key)))?;
            self.path.pop();
            fields.extend(value.map(|value| (key, value)));
        }
        Ok(fields.into())
    }

    fn list(&mut self, table: &Table, before: Option<&'a Value>) -> Result<Value> {
        let mut before = present(before.and_then(Value::as_array).map_or(&[], Vec::as_slice));
        let mut items = Vec::new();
        // With n keys in all, a value at each of 1 to n proves that there is no gap and no other key.
        for index in 1..=table.pairs::<LuaValue, LuaValue>().count() {
            let item: LuaValue = table.raw_get(index)?;
            if item.is_nil() {
                return Err(self.wrong(MIXED_KEYS));
            }
            items.push(self.value(&item, before.next())?.unwrap_or_else(|| Map::new().into()));
        }
        Ok(items.into())
    }

    /// Karmada's rule: `{}` or `[]` if a reference has that at the same keys, whatever the list indices.
    fn empty_like_a_reference(&self) -> Option<Value> {
        let candidates = [Value::Object(Map::new()), Value::Array(Vec::new())];
        candidates.into_iter().find(|empty| self.references.iter().any(|object| holds(object, &self.path, empty)))
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES { Err(Budget::stop(self.lua, Limit::Result)) } else { Ok(()) }
    }

    fn wrong(&self, what: &str) -> Error {
        let place = if self.path.is_empty() { "the value".to_owned() } else { self.path.join(".") };
        Error::runtime(format!("{place} {what}"))
    }
}

const MIXED_KEYS: &str = "must have either names as keys, or 1 to n without a gap";

fn present(items: &[Value]) -> impl Iterator<Item = &Value> {
    items.iter().filter(|item| !item.is_null())
}

fn restore_nulls(value: &mut Value, origin: Option<&Value>) {
    match (value, origin) {
        (Value::Object(fields), Some(Value::Object(origin))) => {
            for (key, _) in origin.iter().filter(|(_, field)| field.is_null()) {
                fields.entry(key).or_insert(Value::Null);
            }
        }
        (Value::Array(items), Some(Value::Array(origin)))
            if items.len() < origin.len() && present(origin).eq(&*items) =>
        {
            items.clone_from(origin);
        }
        _ => {}
    }
}

fn holds(value: &Value, path: &[String], wanted: &Value) -> bool {
    match (value, path) {
        (_, []) => value == wanted,
        (Value::Array(items), _) => items.iter().any(|item| holds(item, path, wanted)),
        (_, [key, rest @ ..]) => value.get(key).is_some_and(|field| holds(field, rest, wanted)),
    }
}
