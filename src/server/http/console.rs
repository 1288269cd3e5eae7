//! The console's files, which are part of the binary. They hold no data, and so need no password.

use hyper::StatusCode;

use super::answer::{self, Answer, Refusal};
use crate::ErrorKind;

macro_rules! files {
    ($($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("console/", $name)))),*]
    };
}

const FILES: &[(&str, &[u8])] = files![
    "index.html",
    "icon.svg",
    "console.css",
    "api.js",
    "dom.js",
    "layouts.js",
    "live.js",
    "main.js",
    "map.js",
    "results.js",
    "scheduler.js",
    "shapes.js",
    "world/countries-110m.json"
];

pub(super) fn file(path: &str) -> Result<Answer, Refusal> {
    let wanted = if path == "/" {
        "index.html"
    } else {
        path.trim_start_matches('/')
    };
    let Some((name, bytes)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        let error = ErrorKind::Protocol
            .because("there is no such path; there are /, /sql and /changes/NAME");
        return Err(Refusal::new(StatusCode::NOT_FOUND, error));
    };
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/json",
    };
    Ok(answer::whole(content_type, *bytes))
}
