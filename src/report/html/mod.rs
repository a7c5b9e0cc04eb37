//! The one-page report: a single file that needs no network. The model's names travel in it as JSON, and the scripts
//! under `page` set them as text.

mod heading;
mod run;
mod sketch;

pub(crate) use heading::Heading;
pub(crate) use run::{Comparison, RunPage};
use serde::Serialize;
pub(crate) use sketch::Sketch;

const STYLE: &str = include_str!("page/page.css");

/// They share one scope, and the last builds the page.
const SCRIPTS: &[&str] = &[
    include_str!("page/dom.js"),
    include_str!("page/units.js"),
    include_str!("page/kinds.js"),
    include_str!("page/table.js"),
    include_str!("page/tooltip.js"),
    include_str!("page/plot.js"),
    include_str!("page/names.js"),
    include_str!("page/rows.js"),
    include_str!("page/painter.js"),
    include_str!("page/timeline.js"),
    include_str!("page/timeline_section.js"),
    include_str!("page/verdict.js"),
    include_str!("page/transfers.js"),
    include_str!("page/partition.js"),
    include_str!("page/device.js"),
    include_str!("page/memory.js"),
    include_str!("page/roofline.js"),
    include_str!("page/comparison.js"),
    include_str!("page/sweep.js"),
    include_str!("page/page.js"),
];

/// The page about a `model`, whose scripts find the fields of `content` beside those of the heading.
pub(crate) fn document(model: &str, heading: &Heading, content: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Data<'a, T> {
        model: &'a str,
        #[serde(flatten)]
        heading: &'a Heading,
        #[serde(flatten)]
        content: &'a T,
    }
    let data = serde_json::to_string(&Data { model, heading, content }).expect("every key is a string");
    // Within a script element only `<` can begin markup.
    let data = data.replace('<', "\\u003c");
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" \
         content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>tpusim</title>\n<style>\n{STYLE}</style>\n\
         <main><noscript>This report needs JavaScript.</noscript></main>\n\
         <script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n\"use strict\";\n{}</script>\n</html>\n",
        SCRIPTS.join("\n"),
    )
}
