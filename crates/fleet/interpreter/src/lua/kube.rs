//! The `kube` module that scripts can require.

use mlua::{Error, Lua, Result, Table, Value as LuaValue, Variadic};
use navarch_api::Quantity;
use serde_json::{Value, json};

use super::budget::Budget;
use super::convert::Converter;
use crate::operations::sorted;
use crate::pod;

pub(super) fn module(lua: &Lua) -> Result<Table> {
    lua.create_table_from([
        ("resourceAdd", lua.create_function(resource_add)?),
        ("getResourceQuantity", lua.create_function(resource_quantity)?),
        ("accuratePodRequirements", lua.create_function(pod_requirements)?),
        ("getPodDependencies", lua.create_function(pod_dependencies)?),
    ])
}

fn resource_add(lua: &Lua, amounts: Variadic<LuaValue>) -> Result<String> {
    let amounts = amounts.iter().map(|amount| Budget::check(lua).and_then(|()| quantity(amount)));
    Ok(amounts.sum::<Result<Quantity>>()?.to_string())
}

fn resource_quantity(_: &Lua, amount: LuaValue) -> Result<f64> {
    let amount = quantity(&amount)?;
    if amount.is_negative() {
        Err(Error::runtime("a resource quantity cannot be negative"))
    } else {
        Ok(amount.as_f64())
    }
}

/// A number is what YAML makes of `cpu: 1`.
fn quantity(amount: &LuaValue) -> Result<Quantity> {
    match amount {
        LuaValue::Nil => Ok(Quantity::from_value(0)),
        LuaValue::String(text) if text.as_bytes().is_empty() => Ok(Quantity::from_value(0)),
        LuaValue::String(_) | LuaValue::Integer(_) | LuaValue::Number(_) => {
            amount.to_string()?.parse().map_err(Error::runtime)
        }
        other => Err(Error::runtime(format!("a quantity must be text such as \"500m\", not a {}", other.type_name()))),
    }
}

fn pod_requirements(lua: &Lua, template: Table) -> Result<LuaValue> {
    let requirements = pod::requirements(&pod_spec(lua, &template)?).map_err(Error::runtime)?;
    to_lua(lua, &json!(requirements))
}

fn pod_dependencies(lua: &Lua, (template, namespace): (Table, Option<String>)) -> Result<LuaValue> {
    let namespace = namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default");
    // It is copied into every dependency, outside Lua's own memory.
    if namespace.len() > 253 {
        return Err(Error::runtime("the namespace is too long to be one"));
    }
    let dependencies = sorted(pod::dependencies(&pod_spec(lua, &template)?, namespace));
    if dependencies.is_empty() { Ok(LuaValue::Nil) } else { to_lua(lua, &json!(dependencies)) }
}

fn pod_spec(lua: &Lua, template: &Table) -> Result<Value> {
    Converter::new(lua, &[])?.export(&template.raw_get("spec")?)
}

fn to_lua(lua: &Lua, value: &Value) -> Result<LuaValue> {
    Budget::check(lua)?;
    Converter::new(lua, &[])?.import(value)
}
