//! Which token is sent, and where.

use super::mock::{MockHub, REPO, raw};
use super::{DIGITS, Error, Rig, write};
use crate::hub::url::redirect;

#[test]
fn the_python_clients_login_opens_a_private_repository() {
    let rig = Rig::with_digits();
    rig.hub.state().token = Some("stored".into());
    let refusal = rig.download(REPO, "file").unwrap_err();
    assert!(matches!(refusal, Error::Denied { status: 401, .. }), "{refusal}");
    write(&rig.home.path().join("token"), "stored\n");
    assert_eq!(rig.read("file"), DIGITS);
}

#[test]
fn variables_come_before_the_login() {
    let mut rig = Rig::new();
    write(&rig.home.path().join("token"), "stored");
    for (variable, token) in [
        (("HF_TOKEN", "given\n"), Some("given")),
        (("HF_TOKEN", ""), Some("stored")),
        (("HUGGING_FACE_HUB_TOKEN", "given"), Some("given")),
        (("HF_TOKEN_PATH", "absent"), None),
        (("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), None),
    ] {
        rig.variables = vec![variable];
        assert_eq!(rig.settings().token.as_deref(), token, "{variable:?}");
    }
}

#[test]
fn a_bad_login_does_not_bar_a_public_repository() {
    for login in ["expired", "two\nlines", ""] {
        let rig = Rig::with_digits();
        write(&rig.home.path().join("token"), login);
        assert_eq!(rig.read("file"), DIGITS);
    }
}

#[test]
fn the_token_follows_redirects_only_within_the_hub() {
    let rig = Rig::new();
    write(&rig.home.path().join("token"), "secret");
    let storage = MockHub::start();
    let commit = storage.commit(&[("file", DIGITS)]);
    let renamed = raw(307, "location: /renamed\r\n", "");
    let location = format!("{}/{REPO}/resolve/main/file", storage.address);
    let stored = raw(302, &format!("x-repo-commit: {commit}\r\nlocation: {location}\r\n"), "");
    rig.hub.script([renamed.clone(), stored.clone(), renamed, stored]);
    assert_eq!(rig.read("file"), DIGITS);
    let with_token = |hub: &MockHub| {
        Vec::from_iter(hub.state().requests.iter().map(|request| request.contains("secret")))
    };
    assert_eq!(with_token(&rig.hub), [true; 4]);
    assert_eq!(with_token(&storage), [false]);
}

#[test]
fn redirects_never_give_up_encryption() {
    assert_eq!(redirect("https://hub/a", "//cdn/b").unwrap(), "https://cdn/b");
    assert_eq!(redirect("https://hub/a", "http://hub/a"), None);
    assert_eq!(redirect("http://hub/a", "ftp://hub/a"), None);
}
