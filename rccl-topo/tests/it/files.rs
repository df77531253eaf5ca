//! Reading and writing topology files.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rccl_topo::{Description, Error, Settings, Topology};

use crate::support::{AMD, FOUR_GPUS, amd_gpu, gpu_path, system, topology};

fn load(bytes: &[u8]) -> Result<Topology, Error> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("machine.xml");
    fs::write(&file, bytes).unwrap();
    Topology::new(&Description::load(file)?, &Settings::default())
}

#[test]
fn every_spelling_gives_the_same_machine() {
    let clean = topology(FOUR_GPUS, "");
    let replaced = |from, to| FOUR_GPUS.replace(from, to).into_bytes();
    let prefixed = |prefix: &[u8]| [prefix, FOUR_GPUS.as_bytes()].concat();
    let utf16 = format!("\u{feff}{FOUR_GPUS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [
        ("declaration", prefixed(b"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n")),
        ("doctype", prefixed(b"<!DOCTYPE system>\n")),
        ("byte-order mark", prefixed(b"\xef\xbb\xbf")),
        ("Latin-1", prefixed(b"<?xml version='1.0' encoding='ISO-8859-1'?><!-- \xa9 -->")),
        ("UTF-16", utf16),
        ("tabs", replaced("  ", "\t")),
        ("CRLF", replaced("\n", "\r\n")),
        ("one line", replaced("\n", "")),
        ("single quotes", replaced("\"", "'")),
        ("an attribute a line", replaced("\" ", "\"\n")),
        ("spaces around equals", replaced("=\"", " = \"")),
        ("padded values", replaced("=\"", "=\" ")),
        ("end tags", replaced("\"0x120000\"/>", "\"0x120000\"></xgmi>")),
        ("character references", replaced("mlx5_", "mlx&#53;&#x5f;")),
        ("a note", replaced("</system>", "<note>rack 7</note></system>")),
        ("a namespace", replaced("<system ", "<system xmlns=\"urn:topology\" ")),
        ("upper-case ids", replaced("busid=\"0000:a3", "busid=\"0000:A3")),
        ("upper-case classes", replaced("0x120000", "0X120000")),
        ("ids from lspci", replaced("target=\"0000:", "target=\"")),
        ("hex numbers", replaced("link_width=\"16\"", "link_width=\"0x10\"")),
        ("an old chip number", replaced("gfx942", "942")),
    ] {
        let read = load(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!((read.nodes(), read.links()), (clean.nodes(), clean.links()), "{name}");
        assert_eq!((read.gpus(), read.ports()), (clean.gpus(), clean.ports()), "{name}");
    }
}

#[test]
fn a_faulty_file_is_named_with_line_and_cause() {
    let edited = |from, to| FOUR_GPUS.replacen(from, to, 1);
    let up_to = |marker| FOUR_GPUS[..FOUR_GPUS.find(marker).unwrap()].to_owned();
    let wrapped = |content: String| format!("<system version=\"2\">{content}</system>");
    let many = |count, element: fn(usize) -> String| (0..count).map(element).collect::<String>();
    let gpu = |n| format!("<pci busid=\"{n:x}:0:0.0\"><gpu rank=\"{n}\" dev=\"0\"/></pci>");
    let port = |n| format!("<nic><net dev=\"{n}\"/></nic>");
    let socket = |n| format!("<cpu><pci busid=\"0:0.0\"><gpu rank=\"{n}\" dev=\"0\"/></pci></cpu>");
    for (xml, expected) in [
        (String::new(), ", line 1: the file is empty"),
        ("{\"gpus\": 4}".into(), ", line 1: expected an XML tag, found \"{"),
        (edited("<xgmi", "xgmi"), ", line 7: expected an XML tag, found \"xgmi target"),
        (up_to("gcn="), ", line 6: tag not closed"),
        (up_to("<xgmi"), ", line 6: <gpu> is never closed"),
        (up_to("<xgmi").replace('\n', "\r\n"), ", line 6: <gpu> is never closed"),
        (edited("</gpu>", "</pci>"), ", line 10: expected `</gpu>`"),
        (edited("rank=\"0\"", "rank=0"), ", line 6: <gpu> has a bad attribute"),
        (FOUR_GPUS.repeat(2), ", line 58: <system> comes after the end"),
        ("<graphs version=\"1\"/>".into(), ", line 1: <graphs> is the root"),
        (edited("version=\"2\"", "version=\"3\""), ", line 2: <system> needs version"),
        (edited("width=\"16\"", "width=\"x16\""), ", line 4: <pci> has link_width=\"x16\""),
        (edited("0000:11:00.0", "slot 1"), ", line 4: <pci> has busid=\"slot 1\""),
        (edited("dev=\"0\" ", ""), ", line 6: <gpu> has no dev"),
        (edited("count=\"1\"", "count=\"-1\""), ", line 7: <xgmi> has count=\"-1\""),
        (edited("rank=\"0\"", "rank=\"1\""), ", line 25: <gpu> has rank 1, which an earlier"),
        (
            edited("target=\"0000:23", "target=\"0000:77"),
            ", line 26: <xgmi> leads to 0000:13:00.0, which lists no link back",
        ),
        (wrapped(" ".repeat(8 << 20)), ": the file is larger than the limit of 8 MiB"),
        (
            wrapped("<pci>".repeat(100_000)),
            ", line 1: elements are nested deeper than the limit of 64",
        ),
        (wrapped("<cpu/>".repeat(50_000)), ", line 1: there are more elements than the limit"),
        (
            format!("<system {}/>", many(65, |n| format!("a{n}='' "))),
            ", line 1: <system> has more attributes",
        ),
        (system(2, AMD, &[many(641, gpu)]), ", line 1: <gpu> is past the limit of 640"),
        (system(2, AMD, &[many(1025, port)]), ", line 1: <net> is past the limit of 1024"),
        (wrapped(many(257, socket)), ", line 1: <system> is past the limit of 256"),
    ] {
        let message = load(xml.as_bytes()).map(|_| ()).expect_err(expected).to_string();
        assert!(message.contains(&format!("machine.xml{expected}")), "{message}\nlacks {expected}");
    }
}

#[test]
fn what_is_written_is_plain_and_reads_back() {
    let odd = FOUR_GPUS
        .replace('"', "'")
        .replace("mlx5_0", "a\"&lt;b&amp;&#10;c")
        .replace("numaid='0'", &format!("numaid='0'\n\taffinity='{}'", "ffffffff,".repeat(32)));
    let written = odd.parse::<Description>().unwrap().to_string();
    assert!(written.starts_with("<system version=\"2\">\n  <cpu numaid=\"0\" arch="), "{written}");
    for line in written.lines().map(|line| line.trim_start_matches(' ')) {
        assert!(
            line.starts_with('<') && line.ends_with('>') && !line.contains(['\t', '\'']),
            "{line}"
        );
    }
    let (before, after) = (topology(&odd, ""), topology(&written, ""));
    assert_eq!(after.ports()[0].name, "a\"<b& c");
    assert_eq!((before.nodes(), before.links()), (after.nodes(), after.links()));
}

#[test]
fn a_partial_file_builds_as_far_as_it_goes() {
    assert_eq!(topology(FOUR_GPUS, "").gaps(), [""; 0]);

    let unranked = topology(&FOUR_GPUS.replace(" rank=\"3\"", ""), "");
    assert_eq!(unranked.gaps(), ["GPUs with no ranked <gpu>: 1"]);
    assert_eq!((unranked.gpus().len(), gpu_path(&unranked, 0, 2)), (3, "XGMI 48".into()));

    let mut sockets = vec![String::new(); 2000];
    (sockets[0], sockets[1999]) = (amd_gpu(0, []), amd_gpu(1, []));
    let bare = topology(&system(1, "", &sockets), "");
    assert_eq!(bare.gaps(), ["<cpu> with no arch: 2000", "<cpu> with no vendor: 2000"]);
    assert_eq!(gpu_path(&bare, 0, 1), "SYS 24");
}

#[test]
fn what_is_ignored_or_will_be_slow_is_warned_of() {
    let narrow_gpu = "GPU 3: the PCIe link is narrow: x8 where x16 is usual, 24 GB/s";
    let far = "GPUs 2-3: no NIC is near; the best is on another NUMA node (SYS, 16 GB/s)";
    assert_eq!(topology(FOUR_GPUS, "").warnings(), [narrow_gpu, far]);
    for (from, to, expected) in [
        ("width=\"16\"", "width=\"4\"", "GPU 0: a narrow PCIe link above carries 12 GB/s"),
        (
            "speed=\"400000",
            "speed=\"800000",
            "NIC 0: a narrow PCIe link carries 48 GB/s of the wire's 100",
        ),
        (
            "gdr=\"1\"",
            "gdr=\"0\"",
            "GPU 0: network traffic is staged in host memory (the GPU cannot",
        ),
        ("32.0 GT/s PCIe", "Gen5", "line 4: <pci> has link_speed=\"Gen5\", which counts as 8 GT/s"),
        ("<xgmi", "<xmgi/><xgmi", "line 7: <xmgi> means nothing inside this <gpu>"),
        (
            "1\" dev=\"1\"",
            "1\" dev=\"0\"",
            "line 19: <net> has dev 0, which an earlier port has too",
        ),
    ] {
        let warnings = topology(&FOUR_GPUS.replacen(from, to, 1), "").warnings();
        assert!(
            warnings.iter().any(|line| line.starts_with(expected)),
            "{warnings:#?} lack {expected}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_file_with_any_values_gives_rings_or_a_line(
        edits in prop::collection::vec((any::<prop::sample::Index>(), "|0|-1|1|255|4294967295|0x068000|0x068001|0000:13:00.0|\\PC{0,4}"), 1..4),
    ) {
        let mut pieces: Vec<_> = FOUR_GPUS.split('"').collect();
        let values = pieces.len() / 2;
        for (index, value) in &edits {
            pieces[2 * index.index(values) + 1] = value;
        }
        match load(pieces.join("\"").as_bytes()) {
            Ok(topology) => {
                prop_assert!(!topology.rings().is_empty());
                crate::support::assert_rings_fit(&topology, &topology.rings());
            }
            Err(error) => prop_assert!(error.to_string().contains("machine.xml, line "), "{}", error),
        }
    }
}
