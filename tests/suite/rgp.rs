//! Files of the Radeon GPU Profiler: our own, damaged ones, and real ones where `UPAT_RGP_SAMPLES` names their folder.

use crate::mutants::{peak_memory, survive};
use std::path::PathBuf;
use upat::rgp::{Capture, Chunk, File, Value};

fn bytes_of(file: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.write(&mut bytes).unwrap();
    bytes
}

fn of_kind<'a>(file: &'a File, kind: &'a str) -> impl Iterator<Item = &'a Chunk> {
    file.chunks().iter().filter(move |chunk| chunk.kind() == kind)
}

/// It ends with a chunk of clocks, and one of an unknown type.
fn sample() -> Vec<u8> {
    let mut capture = Capture::new("gfx1201").unwrap();
    capture.code_object("odd", *b"\x7fELF1", 0x1000).code_object("even", *b"\x7fELF", 0x2000).code_object(
        "again",
        *b"\x7fELF1",
        0x3000,
    );
    capture.trace(1, &[1; 32], true).trace(0, &[2; 32], false).trace(1, &[3; 32], true);
    let chunk =
        |ty: u8, size: u8| [&[ty, 0, 0, 0, 0, 0, 0, 0, size], &[0; 7][..], &vec![7; usize::from(size) - 16]].concat();
    [bytes_of(&capture.to_file().unwrap()), chunk(6, 40), chunk(128, 21)].concat()
}

/// A profile as Python's protocol 4 writes one, with these devices, and a kernel on those that are traced.
fn profile(devices: &[(&str, bool)]) -> Vec<u8> {
    let text = |text: &str| [&[0x8c, text.len() as u8], text.as_bytes(), &[0x94]].concat();
    let (number, blob) = (
        |value: u32| [b"J", &value.to_le_bytes()[..]].concat(),
        |bytes: &[u8]| [&[b'C', bytes.len() as u8], bytes].concat(),
    );
    let dictionary = |pairs: &[(&str, Vec<u8>)]| {
        [b"}(".into(), pairs.iter().flat_map(|pair| [text(pair.0), pair.1.clone()].concat()).collect(), b"u".to_vec()]
            .concat()
    };
    let event = |class: &str, fields: &[(&str, Vec<u8>)]| {
        [text("tinygrad.device"), text(class), b"\x93)\x81".into(), dictionary(fields), b"b".into()].concat()
    };
    let keys = "gfx_target_version simd_count simd_per_cu array_count simd_arrays_per_engine max_waves_per_simd lds_size_in_kb";
    let props = dictionary(&keys.split(' ').zip([110001, 108, 2, 6, 2, 16, 64].map(number)).collect::<Vec<_>>());
    // All devices share one dictionary, which is remembered after its seven keys.
    let mut bytes = [b"\x80\x04", &props[..], b"\x940]("].concat();
    for &(name, is_traced) in devices {
        let device = ("device", text(name));
        bytes.extend(event("ProfileDeviceEvent", &[device.clone(), ("props", b"h\x07".into())]));
        for engine in (0..3).filter(|_| is_traced) {
            bytes.extend(event(
                "ProfileProgramEvent",
                &[device.clone(), ("name", text("k")), ("lib", blob(b"\x7fELF!")), ("base", number(4096))],
            ));
            bytes.extend(event(
                "ProfileSQTTEvent",
                &[device.clone(), ("se", number(engine)), ("blob", blob(name.as_bytes())), ("itrace", vec![0x88])],
            ));
        }
    }
    [&bytes[..], b"e."].concat()
}

#[test]
fn a_file_is_pinned_and_written_back_whole() {
    let bytes = sample();
    let mut file = File::parse(bytes.clone()).unwrap();
    assert!(bytes_of(&file) == bytes);
    assert!(matches!(file.header().get("year"), Some(Value::Int(126..))));
    let json: serde_json::Value = serde_json::from_str(&file.json().to_string()).unwrap();
    assert_eq!(json["chunks"][8]["records"][2]["base_address"], 0x3000);
    // The header and the first chunk are of this day and this machine.
    file.remove(0);
    let text = File::parse(bytes_of(&file)).unwrap().to_string();
    insta::assert_snapshot!(text[text.find("chunk 0").unwrap()..]);
}

#[test]
fn a_profile_gives_its_one_card_or_says_why_not() {
    let create = |devices: &[(&str, bool)], chosen| {
        Capture::from_tinygrad(&profile(devices), chosen).and_then(|capture| capture.to_file())
    };
    let two = [("CPU", false), ("AMD", true), ("AMD:SDMA:0", false), ("AMD:1", true)];
    let file = create(&two[..3], None).unwrap();
    let (card, api) = (file.chunks()[1].head(), file.chunks()[2].head());
    let found = ["gpu_name", "shader_engines", "compute_unit_per_shader_engine", "vram_bus_width"]
        .map(|name| card.get(name).unwrap().to_string());
    assert!(
        found == ["\"NAVI32\"", "3", "18", "192"] && api.get("instruction_trace_data") == Some(Value::Int(7)),
        "{file}"
    );
    assert_eq!(file.chunks()[9..].iter().map(|chunk| chunk.records().count()).collect::<Vec<_>>(), [1, 1, 1]);
    assert_eq!(create(&two, Some("AMD:1")).unwrap().chunks()[4].head().payload(), b"AMD:1");
    for (devices, chosen, cause) in [
        (
            &two[..],
            None,
            "several AMD devices; choose one with -d. Its devices: AMD (traced), AMD:1 (traced), AMD:SDMA:0, CPU",
        ),
        (&two[..1], None, "no AMD device. Its devices: CPU"),
        (&two[..], Some("AMD:2"), "no AMD device `AMD:2`"),
        (&[("AMD", false)], None, "`AMD` has no trace data"),
    ] {
        assert!(create(devices, chosen).is_err_and(|error| error.message().contains(cause)), "{cause}");
    }
}

#[test]
fn damaged_files_and_pickles_do_no_harm() {
    let rewrite = |bytes: &[u8]| {
        let Ok(file) = File::parse(bytes.to_vec()) else { return false };
        std::io::Write::write_fmt(&mut std::io::sink(), format_args!("{file}{}", file.json())).unwrap();
        assert!(bytes_of(&file) == bytes);
        true
    };
    let create = |bytes: &[u8]| Capture::from_tinygrad(bytes, None).and_then(|capture| capture.to_file()).is_ok();
    let (bytes, pickle) = (sample(), profile(&[("CPU", false), ("AMD", true)]));
    (0..bytes.len()).for_each(|length| _ = rewrite(&bytes[..length]));
    assert!((0..pickle.len()).all(|length| !create(&pickle[..length])));
    survive(&[bytes], 3000, |length| 6 * length + (32 << 10), rewrite);
    survive(&[pickle], 10_000, |length| 6 * length + (256 << 10), create);
    for opcodes in [&b"]"[..], b"(", b"N\x85", b"\x94", b"2a2", b"Na"] {
        let bytes = [b"\x80\x04]", &opcodes.repeat(1 << 20)[..], b"."].concat();
        assert!(peak_memory(|| assert!(!create(&bytes))) <= 9 * bytes.len(), "{opcodes:?}");
    }
    let mut empty = sample();
    empty[64..68].fill(0);
    assert!(
        File::parse(empty)
            .is_err_and(|error| error.message().starts_with("chunk 0 (cpu_info) at offset 56: its size is 0"))
    );
}

#[test]
#[cfg(feature = "cli")]
fn the_repl_changes_extracts_and_saves() {
    let folder = crate::command::Folder::with("");
    let converse = |script: &str| {
        std::fs::write(folder.path().join("a.rgp"), sample())
            .and_then(|()| std::fs::write(folder.path().join("script"), script))
            .unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_upat"));
        command
            .current_dir(folder.path())
            .args(["rgp", "repl", "a.rgp", "-o", "b.rgp"])
            .stdin(std::fs::File::open(folder.path().join("script")).unwrap());
        command.output().map(|output| String::from_utf8([output.stdout, output.stderr].concat()).unwrap()).unwrap()
    };
    let read = |name: &str| std::fs::read(folder.path().join(name));
    assert!(
        converse("set 1 vram_bus_width 1e9\nsave").starts_with("error: line 1: `vram_bus_width` takes an integer")
            && read("b.rgp").is_err()
    );
    assert!(
        converse("set 4 size 0").contains("follows from them") && converse("drop 12").contains("there are 12 chunks")
    );
    assert!(converse("drop 0").starts_with("warning: the last changes were not saved"));
    let said = converse(
        "set 1 gpu_name my card\r\nset 8.1 base_address 0x10\ndrop 2\nlist\nshow 1\nextract code 0 a b.co\nextract trace 1 t\nsave\n",
    );
    assert!(said.contains("  10 unknown") && said.contains("gpu_name: \"my card\""), "{said}");
    assert!(read("a b.co").unwrap() == b"\x7fELF1\0\0\0" && read("t").unwrap() == [[1; 32], [3; 32]].concat());
    let (saved, file) = (read("b.rgp").unwrap(), folder.run("rgp print b.rgp -o c.rgp").unwrap());
    assert!(file.contains("base_address: 0x10\n") && !file.contains("api_info") && read("c.rgp").unwrap() == saved);
    let Some(Value::Int(offset)) = File::parse(saved.clone()).unwrap().chunks()[3].head().get("offset") else {
        panic!()
    };
    assert_eq!(saved[offset as usize..][..32], [2; 32]);
}

#[test]
fn real_captures_give_what_the_references_have() {
    let Some(folder) = std::env::var_os("UPAT_RGP_SAMPLES").map(PathBuf::from) else {
        return eprintln!("skipped: UPAT_RGP_SAMPLES is not set");
    };
    let read = |name: &str| std::fs::read(folder.join(name));
    for (name, chip) in [
        ("gfx1100_gemm", "NAVI31"),
        ("gfx1100_plus", "NAVI31"),
        ("gfx1100_sync", "NAVI31"),
        ("gfx1200_gemm", "NAVI48"),
        ("gfx950_plus", "MI350X"),
    ] {
        let ours = Capture::from_tinygrad(&read(&format!("{name}.pkl")).unwrap(), None).unwrap().to_file().unwrap();
        assert_eq!(ours.chunks()[1].head().get("gpu_name"), Some(Value::Text(chip.into())));
        let Ok(bytes) = read(&format!("{name}.rgp")) else { continue };
        let theirs = File::parse(bytes.clone()).unwrap();
        assert!(bytes_of(&theirs) == bytes);
        for kind in ["sqtt_desc", "sqtt_data", "code_object_database"] {
            assert!(
                of_kind(&ours, kind).map(Chunk::bytes).eq(of_kind(&theirs, kind).map(Chunk::bytes)),
                "{name}: {kind}"
            );
        }
        let loads = |file| {
            of_kind(file, "code_object_loader_events").flat_map(Chunk::records).map(|load| load.get("base_address"))
        };
        assert!(loads(&ours).count() > 0 && loads(&ours).eq(loads(&theirs)), "{name}");
        for field in [
            "device_id",
            "shader_engines",
            "compute_unit_per_shader_engine",
            "simd_per_compute_unit",
            "gfxip_level",
            "lds_size",
        ] {
            assert_eq!(ours.chunks()[1].head().get(field), theirs.chunks()[1].head().get(field), "{name}: {field}");
        }
    }
    let error = File::parse(read("misaligned.rgp").unwrap()).err().unwrap();
    assert!(error.message().starts_with("chunk 15 (code_object_database) at offset 57064: its record 1"), "{error}");
}
