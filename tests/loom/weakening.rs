//! The models would notice a missing release or acquire: each is made relaxed in turn.

use crate::{
    atomic::{Site, WEAKENED},
    models,
};
use std::{
    fs,
    panic::{self, AssertUnwindSafe},
};

const SOURCES: [(&str, &str); 3] = [
    ("chunks.rs", include_str!("../../src/sys/shm/chunks.rs")),
    ("headers.rs", include_str!("../../src/sys/shm/headers.rs")),
    ("ring.rs", include_str!("../../src/sys/shm/ring.rs")),
];

/// Every mention of an order stronger than `Relaxed`, outside of comments and imports. The sites
/// come from the text, so one that no model reaches fails the test.
fn sites() -> Vec<Site> {
    let mut sites = Vec::new();
    for (file_name, source) in SOURCES {
        for (line, text) in (1..).zip(source.lines()) {
            let code = text.split("//").next().unwrap_or_default();
            if code.contains("Ordering::{") {
                continue;
            }
            let orders = ["Acquire", "Release", "AcqRel", "SeqCst"];
            match orders.iter().map(|order| code.matches(order).count()).sum() {
                0 => {}
                1 => sites.push(Site { file_name, line }),
                _ => panic!("{file_name}:{line} has several orders; give each a line of its own"),
            }
        }
    }
    sites
}

/// The first model that fails with `site` relaxed, and its message.
fn first_failure(site: Site) -> Option<(&'static str, String)> {
    WEAKENED.set(Some(site));
    let failure = models::ALL.iter().find_map(|&(name, model)| {
        let payload = panic::catch_unwind(AssertUnwindSafe(|| model.check())).err()?;
        Some((name, payload.downcast_ref::<String>().cloned().unwrap_or_default()))
    });
    WEAKENED.set(None);
    failure
}

#[test]
fn every_release_and_acquire_is_needed() {
    // The failures are expected, so they are not printed. Those of other tests still are.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if WEAKENED.get().is_none() {
            print(info);
        }
    }));

    let sites = sites();
    assert_eq!(sites.len(), 6, "a pair each for headers, entries, and the return of entries");
    for site in sites {
        let (model, message) =
            first_failure(site).unwrap_or_else(|| panic!("no model fails with {site:?} relaxed"));
        let is_data_race = message.contains("Causality violation");
        let is_wrong_value = message.contains("left == right");
        assert!(is_data_race || is_wrong_value, "{model} failed for another reason: {message}");
        let fault = if is_data_race { "a data race" } else { "a wrong value" };
        println!("{}:{} relaxed: {fault} in {model}", site.file_name, site.line);
    }
}

#[test]
fn no_source_file_is_left_out() {
    let directory = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/sys/shm")).unwrap();
    let mut names: Vec<_> = directory.map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|name| name != "mod.rs");
    names.sort();
    assert_eq!(names, SOURCES.map(|(file_name, _)| file_name));
}
