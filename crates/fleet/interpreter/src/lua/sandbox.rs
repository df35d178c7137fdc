//! One call of one script, in a Lua state of its own that is thrown away afterwards.

use std::sync::{Arc, LazyLock};

use mlua::chunk::ChunkMode;
use mlua::{Error, Function, HookTriggers, Lua, LuaOptions, MultiValue, StdLib, Table, Value as LuaValue, VmState};
use serde_json::Value;

use super::budget::{self, Budget, Record};
use super::convert::Converter;
use super::{clock, key_order, kube, pattern};
use crate::{Cause, Limit};

/// One instruction can spend a tenth of a second comparing long strings, so the clock is read often.
const INSTRUCTIONS_PER_CHECK: u32 = 8;
/// The compiler cannot be interrupted, and some expressions cost it the square of their length.
const MAX_SOURCE: usize = 256 << 10;
const MAX_MESSAGE: usize = 500;
const OUT_OF_MEMORY: &str = "not enough memory";

static LIBRARY: LazyLock<Vec<u8>> =
    LazyLock::new(|| bytecode(include_str!("library.lua"), "=library").expect("the library compiles"));

pub(super) struct Call {
    pub function: &'static str,
    pub arguments: Vec<Value>,
    /// How many of the arguments decide the type of an empty table that the script makes.
    pub references: usize,
}

pub(super) fn compile(source: &str) -> Result<Vec<u8>, Cause> {
    if source.len() > MAX_SOURCE {
        return Err(Cause::Script { line: None, message: "the script is longer than 256 KiB".to_owned() });
    }
    // The script as written gives the clearer error, and serves if only the wrapping made it too deep.
    let compiled =
        bytecode(source, "=script").map(|plain| bytecode(&key_order::record(source), "=script").unwrap_or(plain));
    compiled.map_err(|error| match explain(&error) {
        Cause::Script { line: Some(line), message } if uses_goto(source, line) => {
            Cause::Script { line: Some(line), message: format!("{message} (Lua 5.1 has no goto: use if or break)") }
        }
        cause => cause,
    })
}

fn uses_goto(source: &str, line: u32) -> bool {
    let text = source.lines().nth((line as usize).saturating_sub(1)).unwrap_or("");
    text.contains("goto ") || text.trim_start().starts_with("::")
}

fn bytecode(source: &str, name: &str) -> mlua::Result<Vec<u8>> {
    let lua = Lua::new_with(StdLib::NONE, LuaOptions::new())?;
    // Text only: Lua does not verify bytecode.
    Ok(lua.load(source).set_name(name).set_mode(ChunkMode::Text).into_function()?.dump(false))
}

/// Runs the script, then its function. Gives two results, null where there was none.
pub(super) fn run(bytecode: &[u8], call: &Call, record: Arc<Record>) -> Result<[Value; 2], Cause> {
    let lua = new_state().map_err(|error| explain(&error))?;
    Budget::start(&lua, record);
    let outcome = call_function(&lua, bytecode, call);
    Budget::hit(&lua).map_or(outcome, |limit| Err(Cause::Limit(limit)))
}

fn call_function(lua: &Lua, bytecode: &[u8], call: &Call) -> Result<[Value; 2], Cause> {
    let failed = |error| explain(&error);
    lua.load(bytecode).set_mode(ChunkMode::Binary).exec().map_err(failed)?;
    let Ok(function) = lua.globals().raw_get::<Function>(call.function) else {
        return Err(Cause::Script { line: None, message: format!("the script defines no function {}", call.function) });
    };
    let references = call.arguments.get(..call.references).unwrap_or_default();
    let mut converter = Converter::new(lua, references).map_err(failed)?;
    let arguments: mlua::Result<MultiValue> = call.arguments.iter().map(|value| converter.import(value)).collect();
    let (first, second): (LuaValue, LuaValue) = function.call(arguments.map_err(failed)?).map_err(failed)?;
    let mut export = |value| {
        converter.export(value).map_err(|error| match explain(&error) {
            Cause::Script { message, .. } => Cause::WrongResult(message),
            cause => cause,
        })
    };
    Ok([export(&first)?, export(&second)?])
}

fn new_state() -> mlua::Result<Lua> {
    let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::new())?;
    lua.load(LIBRARY.as_slice()).set_mode(ChunkMode::Binary).call::<()>(host_functions(&lua)?)?;
    lua.set_memory_limit(budget::MEMORY)?;
    let often = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK);
    lua.set_global_hook(often, |lua, _| Budget::check(lua).map(|()| VmState::Continue))?;
    Ok(lua)
}

fn host_functions(lua: &Lua) -> mlua::Result<Table> {
    let host = lua.create_table_from([
        ("caught", lua.create_function(caught)?),
        ("number_text", lua.create_function(|_, number| Ok(number_text(number)))?),
        ("find", lua.create_function(pattern::find)?),
        ("match", lua.create_function(pattern::first_match)?),
        ("next_match", lua.create_function(pattern::next_match)?),
        ("time", lua.create_function(clock::time)?),
        ("date", lua.create_function(clock::date)?),
    ])?;
    host.raw_set("kube", kube::module(lua)?)?;
    Ok(host)
}

/// The error that `pcall` hands to the script, unless it is a limit, which no script may catch.
fn caught(lua: &Lua, error: LuaValue) -> mlua::Result<LuaValue> {
    Budget::check(lua)?;
    match &error {
        LuaValue::String(text) if *text == OUT_OF_MEMORY => Err(Budget::stop(lua, Limit::Memory)),
        LuaValue::Error(error) => match explain(error) {
            Cause::Limit(limit) => Err(Budget::stop(lua, limit)),
            cause => lua.create_string(cause.to_string()).map(LuaValue::String),
        },
        _ => Ok(error),
    }
}

/// As gopher-lua prints a number: every digit of a whole one, and otherwise the shortest text that reads back.
fn number_text(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..21).contains(&power) => format!("{digits}e{power:+03}"),
        _ if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => (number as i64).to_string(),
        _ => number.to_string(),
    }
}

/// Finds the script's line in the message or, for an error inside the library, in the traceback.
fn explain(error: &Error) -> Cause {
    let (text, traceback) = match error {
        Error::MemoryError(_) => return Cause::Limit(Limit::Memory),
        Error::CallbackError { cause, traceback } => {
            return match explain(cause) {
                Cause::Script { line: None, message } => Cause::Script { line: first_line(traceback), message },
                cause => cause,
            };
        }
        Error::SyntaxError { message, .. } | Error::RuntimeError(message) => {
            let (text, traceback) = message.split_once("\nstack traceback:").unwrap_or((message, ""));
            (text.to_owned(), traceback)
        }
        other => (other.to_string(), ""),
    };
    let (line, message) = match position(&text, "script:") {
        Some((line, message)) => (Some(line), message),
        None => (first_line(traceback), position(&text, "library:").map_or(text.as_str(), |(_, message)| message)),
    };
    // An address says nothing, and would make each retry a new Event.
    let message =
        if message.starts_with("table: 0x") { "error was called with a table; give it text" } else { message };
    Cause::Script { line, message: message.trim().chars().take(MAX_MESSAGE).collect() }
}

fn first_line(traceback: &str) -> Option<u32> {
    traceback.lines().find_map(|frame| position(frame.trim_start(), "script:")).map(|(line, _)| line)
}

fn position<'a>(text: &'a str, chunk: &str) -> Option<(u32, &'a str)> {
    let (line, rest) = text.strip_prefix(chunk)?.split_once(':')?;
    Some((line.parse().ok()?, rest))
}
