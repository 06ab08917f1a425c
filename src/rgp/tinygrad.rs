//! Finds one AMD device's kernels and traces among the events of a tinygrad profile.

use super::Capture;
use super::cards::Card;
use super::pickle::{Pickle, Value};
use crate::Result;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use upat_engine::bail;

/// `AMD` and `AMD:1` are cards; `AMD:SDMA:0` is the copy engine of one.
fn is_card(name: &str) -> bool {
    name == "AMD" || name.strip_prefix("AMD:").is_some_and(|number| number.parse::<u32>().is_ok())
}

impl Capture {
    /// What a profile that tinygrad wrote with `PROFILE=1 SQTT=1` has for its AMD device, or for the one that is named.
    ///
    /// The pickle is read as data, and never run.
    pub fn from_tinygrad(bytes: &[u8], device: Option<&str>) -> Result<Capture> {
        let pickle = &Pickle::parse(bytes)?;
        let events = |class: &'static str| {
            let of_class = move |event| pickle.object(event).filter(|object| object.0 == class).map(|object| object.1);
            pickle
                .items(pickle.root)
                .filter_map(of_class)
                .filter_map(|fields| Some((pickle.text(pickle.get(fields, "device")?)?, fields)))
        };
        let devices: BTreeMap<&str, Value> = events("ProfileDeviceEvent").collect();
        let traced: BTreeSet<&str> = events("ProfileSQTTEvent").map(|event| event.0).collect();
        let describe =
            |name: &&str| format!("{}{}", name.escape_debug(), if traced.contains(name) { " (traced)" } else { "" });
        let list = if devices.is_empty() {
            "none".into()
        } else {
            devices.keys().map(describe).collect::<Vec<_>>().join(", ")
        };
        let cards: Vec<&str> = devices
            .keys()
            .copied()
            .filter(|name| is_card(name) && device.is_none_or(|wanted| wanted == *name))
            .collect();
        let name = match (&cards[..], device) {
            ([name], _) if traced.contains(name) => *name,
            ([name], _) => bail!("`{name}` has no trace data; capture with SQTT=1. The profile's devices: {list}"),
            ([], Some(wanted)) => bail!("the profile has no AMD device `{wanted}`. Its devices: {list}"),
            ([], None) => bail!("the profile has no AMD device. Its devices: {list}"),
            _ => bail!("the profile has several AMD devices; choose one with -d. Its devices: {list}"),
        };

        let lacks = |what: &str, key: &str| {
            crate::Error::new(format_args!("{what} of `{name}` has no `{key}` that can be used"))
        };
        let number = |fields: Value, key: &str| pickle.get(fields, key).and_then(|value| pickle.number(value));
        let property = |key: &str| {
            pickle
                .get(devices[name], "props")
                .and_then(|props| number(props, key))
                .filter(|value| (1..1 << 20).contains(value))
        };
        let mut capture =
            Capture::of_card(Card::captured(|key| property(key).ok_or_else(|| lacks("the description", key)))?);
        let (own, mut objects) =
            (|event: (&str, Value)| (event.0 == name).then_some(event.1), HashMap::<Value, Arc<[u8]>>::new());
        for fields in events("ProfileProgramEvent").filter_map(own) {
            let code = pickle.get(fields, "lib").and_then(|value| Some((value, pickle.bytes(value)?)));
            let ((key, code), base) = (
                code.ok_or_else(|| lacks("a program", "lib"))?,
                number(fields, "base").ok_or_else(|| lacks("a program", "base"))?,
            );
            let title = pickle.get(fields, "name").and_then(|title| pickle.text(title)).unwrap_or("");
            capture.code_object(title, objects.entry(key).or_insert_with(|| code.into()).clone(), base);
        }
        // Events may share a blob, but a real profile has each of its own.
        let mut room = bytes.len();
        for fields in events("ProfileSQTTEvent").filter_map(own) {
            let blob = pickle.get(fields, "blob").and_then(|blob| pickle.bytes(blob)).filter(|blob| blob.len() <= room);
            let (blob, engine) = (
                blob.ok_or_else(|| lacks("a trace", "blob"))?,
                number(fields, "se").and_then(|engine| engine.try_into().ok()),
            );
            room -= blob.len();
            capture.trace(engine.ok_or_else(|| lacks("a trace", "se"))?, blob, number(fields, "itrace") == Some(1));
        }
        Ok(capture)
    }
}
