//! The page, its styles and its scripts, as they are in the folder `assets`.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../assets/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "styles/base.css",
    "styles/narrow.css",
    "styles/parts.css",
    "styles/views.css",
    "main.js",
    "controls.js",
    "dom.js",
    "format.js",
    "live.js",
    "matrix.js",
    "parts.js",
    "place.js",
    "route.js",
    "shell.js",
    "state.js",
    "theme.js",
    "views/fleet.js",
    "views/flow.js",
    "views/grid.js",
    "views/releases.js",
    "views/services.js",
    "views/stages.js",
    "views/what-if.js",
    "views/workload.js",
];

pub fn get(path: &str) -> Option<Response> {
    let path = if path.is_empty() { "index.html" } else { path };
    let (_, content) = FILES.iter().find(|(name, _)| *name == path)?;
    let media_type = match path.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(([(CONTENT_TYPE, media_type)], *content).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_that_another_names_is_embedded() {
        for (name, content) in FILES {
            let folder = name.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("{folder}/"));
            let quoted = [" from \"", "src=\"", "href=\""].into_iter().flat_map(|start| content.split(start).skip(1));
            for target in quoted.filter_map(|rest| rest.split('"').next()).filter(|it| !it.starts_with('#')) {
                let sibling = || format!("{folder}{}", target.trim_start_matches("./"));
                let path = target.strip_prefix("../").map_or_else(sibling, str::to_owned);
                assert!(get(&path).is_some() || path.ends_with(".d.ts"), "{name} names {target}");
            }
        }
    }
}
