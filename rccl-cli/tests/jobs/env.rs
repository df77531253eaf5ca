use std::fs;

use crate::{assert_has, assert_refused, json, rccl, text};

#[test]
fn the_settings_page_is_current() {
    let is_current =
        text(&mut rccl("env --markdown")) == fs::read_to_string("../docs/settings.md").unwrap();
    assert!(is_current, "run `cargo run -p rccl-cli -- env --markdown >docs/settings.md`");
}

#[test]
fn each_value_is_shown_with_its_source() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "# limits\nNCCL_MAX_CTAS=4\nRCCL_BACKEND=hip\n").unwrap();
    let mut command = rccl("env");
    command
        .env("NCCL_CONF_FILE", file.path())
        .envs([("NCCL_ALGO", "Ring"), ("RCCL_SECRET", "sesame")]);
    let listing = text(&mut command);
    for part in [
        &format!("NCCL_MAX_CTAS=4  (from {}:2)\n", file.path().display()),
        "RCCL_BACKEND=host  (from the environment)\n",
        "NCCL_P2P_DISABLE=0  (default)\n",
        "NCCL_HOSTID  (unset)\n",
        "NCCL_ALGO=Ring  (from the environment)\n    Has no effect",
        "RCCL_SECRET=(hidden)",
    ] {
        assert_has(&listing, part);
    }
}

#[test]
fn the_list_can_be_narrowed() {
    let listed = json(&mut rccl("env backend hostid --set"));
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!((&listed[0]["name"], &listed[0]["value"]), (&"RCCL_BACKEND".into(), &"host".into()));
    assert_refused(&mut rccl("env nonesuch"), "no setting's name contains nonesuch");
}

#[test]
fn a_bad_value_fails_the_command() {
    assert_refused(rccl("env").env("NCCL_MAX_CTAS", "many"), "not valid: NCCL_MAX_CTAS");
}
