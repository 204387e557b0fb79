//! Writes figures between `<!-- bench:NAME -->` and `<!-- /bench:NAME -->` in the docs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::system::REPOSITORY_ROOT;

/// Replaces the content of the region `name` in each page that has it.
pub fn write_region(name: &str, content: &str) -> Result<()> {
    let opening = format!("<!-- bench:{name} -->\n");
    let closing = format!("<!-- /bench:{name} -->");
    let mut is_region_found = false;
    for page in ["docs/performance.md", "README.md"] {
        let path = Path::new(REPOSITORY_ROOT).join(page);
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {page}"))?;
        if let Some((before, rest)) = text.split_once(&opening) {
            let (_, after) =
                rest.split_once(&closing).with_context(|| format!("{page} has no marker {closing}"))?;
            fs::write(path, format!("{before}{opening}{content}{closing}{after}"))?;
            is_region_found = true;
        }
    }
    ensure!(is_region_found, "no page has the marker {opening}");
    Ok(())
}

pub fn write_chart(svg: &str) -> Result<()> {
    Ok(fs::write(Path::new(REPOSITORY_ROOT).join("docs/performance.svg"), svg)?)
}
