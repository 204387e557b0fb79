//! The pages of the manual are reachable, and link to files that exist.

use std::fs;
use std::path::PathBuf;

fn pages() -> Vec<PathBuf> {
    let files = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md")).collect()
}

#[test]
fn every_page_is_in_the_readme_and_has_its_snippets_compiled() {
    for page in pages() {
        let page = page.to_str().unwrap();
        assert!(include_str!("../../README.md").contains(page), "link {page} from README.md");
        assert!(include_str!("../docs.rs").contains(page), "add {page} to tests/docs.rs");
    }
}

#[test]
fn every_relative_link_leads_to_a_file() {
    for page in pages().into_iter().chain(["README.md".into(), "CHANGELOG.md".into()]) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            let file = page.with_file_name(target);
            assert!(file.exists(), "{} links to {target}, which does not exist", page.display());
        }
    }
}
