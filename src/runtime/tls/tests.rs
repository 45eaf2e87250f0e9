//! Handshakes in memory. `tests/system/security/test_tls.py` has the files that openssl makes.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use futures_rustls::rustls::client::danger::ServerCertVerifier;
use futures_rustls::rustls::server::danger::ClientCertVerifier;
use futures_rustls::rustls::{CertificateError, ClientConnection, Connection, Error};

use super::ClientCertificates::{Optional, Required};
use super::trust::ClientCheck;
use super::*;
use crate::wire::x509::{Role, pem};

const HERE: &str = "192.0.2.7";

struct Site {
    folder: tempfile::TempDir,
    root: Authority,
}

impl Site {
    fn new() -> Self {
        let (root, issued) = Authority::new_root("root").unwrap();
        let site = Self { folder: tempfile::tempdir().unwrap(), root };
        site.write("ca.pem", issued.certificate_pem());
        site.write("gateway.pem", both(&site.root.issue(Role::Gateway, "gateways").unwrap()));
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    fn gateway(&self) -> Authority {
        Authority::open(&self.path("gateway.pem"), &self.path("gateway.pem")).unwrap()
    }

    fn server(&self) -> ServerTls {
        let (issuer, ca) = (Some(self.path("gateway.pem")), Some(self.path("ca.pem")));
        let names = vec!["gw1.example".to_owned(), "not a name".to_owned()];
        ServerTls::load(&TlsFiles { issuer, ca, ..TlsFiles::default() }, names).unwrap()
    }

    fn server_with(&self, file: impl AsRef<[u8]>) -> Result<ServerTls, String> {
        let certificate = Some(self.write("server.pem", file));
        ServerTls::load(&TlsFiles { certificate, ..TlsFiles::default() }, vec![])
    }

    fn client(&self, identity: Option<String>) -> Arc<ClientConfig> {
        let path = identity.map(|text| self.write("client.pem", text));
        client_config(&Terms::FLAGS, &self.path("ca.pem"), path.as_deref(), None).unwrap()
    }

    fn reaches(&self, server: &ServerTls, name: &str) -> bool {
        shake(accept(server, ClientCertificates::None), self.client(None), name).is_ok()
    }

    /// Signed anew by the root with other dates, in the same two forms as the usual ones.
    fn dated(&self, role: Role<'_>, from: &str, until: &str) -> Vec<u8> {
        let der = self.root.issue(role, "dated").unwrap().certificate_pem();
        let der = pem::read(der.as_bytes()).unwrap().remove(0).der.unwrap();
        let usual = Certificate::parse(&der).unwrap();
        let mut body = usual.body.to_vec();
        for (old, new) in [("700101000000Z", from), ("99991231235959Z", until)] {
            let at = body.windows(old.len()).position(|it| it == old.as_bytes()).unwrap();
            body[at..at + new.len()].copy_from_slice(new.as_bytes());
        }
        let schemes = provider().signature_verification_algorithms.supported_schemes();
        let signature = self.root.0.key.choose_scheme(&schemes).unwrap().sign(&body).unwrap();
        x509::signed(&body, usual.signature_algorithm, &signature)
    }
}

fn both(issued: &Issued) -> String {
    issued.certificate_pem() + &issued.key_pem()
}

fn server_of(authority: &Authority, host: &str) -> Issued {
    authority.issue(Role::Server(&[host.to_owned()]), "server").unwrap()
}

fn accept(server: &ServerTls, certificates: ClientCertificates) -> ServerConnection {
    server.accept(HERE.parse().unwrap(), certificates).unwrap()
}

/// The principal that the server sees, or the first error at either end.
fn shake(
    server: ServerConnection,
    client: Arc<ClientConfig>,
    name: &str,
) -> Result<Option<String>, Error> {
    let client = ClientConnection::new(client, name.to_owned().try_into().unwrap())?;
    let mut ends = [Connection::from(client), Connection::from(server)];
    while ends.iter().any(|end| end.is_handshaking()) {
        let mut flight = Vec::new();
        while ends[0].write_tls(&mut flight).unwrap() > 0 {}
        let mut flight = &flight[..];
        while !flight.is_empty() {
            ends[1].read_tls(&mut flight).unwrap();
            ends[1].process_new_packets()?;
        }
        ends.reverse();
    }
    Ok(ends.iter().find_map(|end| match end {
        Connection::Server(server) => principal(server),
        Connection::Client(_) => None,
    }))
}

#[test]
fn a_node_is_certified_for_its_names_and_the_address_that_was_dialled() {
    let (site, other) = (Site::new(), Site::new());
    let server = site.server();
    for name in [HERE, "gw1.example", "localhost", "::1"] {
        assert!(site.reaches(&server, name), "{name}");
    }
    assert!(!site.reaches(&server, "192.0.2.8") && !site.reaches(&server, "gw2.example"));
    assert!(!other.reaches(&server, HERE));
    for last in (0..40).chain([0]) {
        let local: IpAddr = format!("::ffff:198.51.100.{last}").parse().unwrap();
        let connection = server.accept(local, Optional).unwrap();
        assert_eq!(shake(connection, site.client(None), &format!("198.51.100.{last}")), Ok(None));
    }
}

#[test]
fn a_client_is_who_the_sites_root_says() {
    let (site, other) = (Site::new(), Site::new());
    let server = site.server();
    let from = |site: &Site| Some(both(&site.root.issue(Role::Client, "press-7").unwrap()));
    for wish in [Optional, Required] {
        let shown = |identity| shake(accept(&server, wish), site.client(identity), HERE);
        assert_eq!(shown(from(&site)), Ok(Some("CN=press-7".to_owned())));
        assert!(shown(from(&other)).is_err());
        assert_eq!(shown(None).is_ok(), wish == Optional);
    }
}

#[test]
fn a_stolen_card_cannot_make_a_client() {
    let site = Site::new();
    let (server, card) = (site.server(), site.text("gateway.pem"));
    let forged = both(&site.gateway().issue(Role::Client, "admin").unwrap());
    let deeper = site.write("deeper.pem", both(&site.gateway().issue(Role::Root, "sub").unwrap()));
    let below = Authority::open(&deeper, &deeper).unwrap().issue(Role::Client, "admin").unwrap();
    let below = both(&below) + &site.text("deeper.pem");
    for identity in [forged.clone() + &card, forged.clone(), below + &card, card.clone()] {
        let outcome = shake(accept(&server, Required), site.client(Some(identity)), HERE);
        assert!(matches!(outcome, Err(Error::InvalidCertificate(_))), "{outcome:?}");
    }

    site.write("ca.pem", site.text("ca.pem") + &card);
    assert_eq!(server.reload(), Some(Ok(())));
    assert!(shake(accept(&server, Required), site.client(Some(forged)), HERE).is_err());
    site.write("ca.pem", card);
    assert!(server.reload().unwrap().unwrap_err().contains("may vouch for clients"));
}

#[test]
fn a_listed_certificate_counts_for_itself_only() {
    let (site, other) = (Site::new(), Site::new());
    let [listed, sibling] = ["a", "b"].map(|name| other.root.issue(Role::Client, name).unwrap());
    site.write("ca.pem", site.text("ca.pem") + &listed.certificate_pem());
    let server = site.server();
    let shown = |it| shake(accept(&server, Required), site.client(Some(both(it))), HERE);
    assert_eq!(shown(&listed), Ok(Some("CN=a".to_owned())));
    assert!(shown(&sibling).is_err());

    let (_, self_signed) = Authority::new_root("gw1").unwrap();
    let server = site.server_with(both(&self_signed)).unwrap();
    assert!(!site.reaches(&server, HERE));
    site.write("ca.pem", self_signed.certificate_pem());
    assert!(site.reaches(&server, HERE));
}

#[test]
fn only_an_unsure_clock_accepts_the_future_and_none_the_past() {
    const IN_2001: u64 = 1_000_000_000;
    let site = Site::new();
    let file = PemFile::read("ca", &site.path("ca.pem"));
    for (from, until, now, is_sure, expected) in [
        ("20", "2030", 0, false, "fine"),
        ("20", "2030", IN_2001, true, "early"),
        ("90", "1999", IN_2001, false, "expired"),
        ("90", "1999", IN_2001, true, "expired"),
        ("70", "9999", 0, true, "fine"),
        ("70", "9999", 1 << 33, true, "fine"),
    ] {
        let trust = |usage| {
            let mut trust = Trust::new(&file, usage).unwrap();
            trust.is_date_sure = if is_sure { || true } else { || false };
            trust
        };
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now));
        let server = site.dated(Role::Server(&[HERE.to_owned()]), from, until).into();
        let client = site.dated(Role::Client, from, until).into();
        let (name, clients) = (HERE.try_into().unwrap(), Arc::new(trust(Usage::Client)));
        let clients = ClientCheck { trust: clients, is_required: true };
        for outcome in [
            trust(Usage::Server).verify_server_cert(&server, &[], &name, &[], now).map(drop),
            clients.verify_client_cert(&client, &[], now).map(drop),
        ] {
            let outcome = match outcome {
                Ok(()) => "fine",
                Err(Error::InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
                    "early"
                }
                Err(Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
                    "expired"
                }
                Err(other) => panic!("{other}"),
            };
            assert_eq!(outcome, expected, "from {from} until {until}");
        }
    }
}

#[test]
fn pem_is_read_however_it_was_saved() {
    let site = Site::new();
    let (leaf, card) = (server_of(&site.gateway(), HERE), site.text("gateway.pem"));
    let above = &card[..card.find("-----BEGIN PRIVATE").unwrap()];
    let tidy = both(&leaf) + above;
    let marked = format!("\u{feff}{}", tidy.replace('\n', "\r\n"));
    let backwards = [&site.text("ca.pem"), above, &leaf.key_pem(), &leaf.certificate_pem()];
    for file in [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
        tidy.replace('\n', "").into_bytes(),
        tidy.replace('\n', " \n\t").into_bytes(),
        backwards.join("subject=CN = Café\n").into_bytes(),
    ] {
        assert!(site.reaches(&site.server_with(&file).unwrap(), HERE));
    }
}

#[test]
fn a_wrong_file_is_explained_and_never_quoted() {
    let site = Site::new();
    let [leaf, other] = [HERE; 2].map(|host| server_of(&site.root, host));
    let (certificate, key) = (leaf.certificate_pem(), leaf.key_pem());
    let with = |key: &str| format!("{certificate}{key}").into_bytes();
    for (file, cause) in [
        (vec![], "holds no certificate"),
        (with(""), "holds no private key"),
        (with(&other.key_pem()), "belongs to the key"),
        (with(&key[..100]), "ends in the middle"),
        (with(&key.replace("PRIVATE", "ENCRYPTED PRIVATE")), "encrypted"),
        (with(&key.replacen('\n', "\nProc-Type: 4,ENCRYPTED\n", 1)), "encrypted"),
        (with(&key.replacen('\n', "\n!", 1)), "damaged"),
        (with(&pem::write("PRIVATE KEY", b"key")), "unsupported kind"),
        (with(&pem::write("CERTIFICATE", b"\x30\0")), "a certificate in it is damaged"),
        (site.root.0.cert[0].to_vec(), "not PEM"),
        (vec![b' '; 2 << 20], "too large"),
        (site.text("gateway.pem").into(), "tls.issuer"),
        (both(&site.root.issue(Role::Client, "a").unwrap()).into(), "not for servers"),
    ] {
        let error = site.server_with(file).err().unwrap();
        assert!(error.contains(cause) && error.contains("tls.certificate (/"), "{error}");
        assert!(!error.contains(&key[70..90]));
    }
    for (path, cause) in [
        (site.path("missing.pem"), "no such file"),
        (site.write("leaf.pem", both(&leaf)), "not a CA's"),
        (key.clone().into(), "it holds no certificate"),
    ] {
        let files = TlsFiles { issuer: Some(path), ..TlsFiles::default() };
        let error = ServerTls::load(&files, vec![]).err().unwrap();
        assert!(error.contains(cause) && !error.contains(&key[70..90]), "{error}");
    }
}

#[test]
fn a_bad_state_of_the_files_is_told_once_and_changes_nothing() {
    let site = Site::new();
    let [old, new] = ["old", "new"].map(|host| server_of(&site.root, host));
    let link = site.path("link.pem");
    std::os::unix::fs::symlink(site.write("old.pem", old.key_pem()), &link).unwrap();
    let certificate = Some(site.write("server.pem", old.certificate_pem()));
    let files = TlsFiles { certificate, key: Some(link.clone()), ..TlsFiles::default() };
    let server = ServerTls::load(&files, vec![]).unwrap();
    assert_eq!(server.reload(), None);
    for state in ["", &new.certificate_pem()[..200], &new.certificate_pem()] {
        site.write("server.pem", state);
        assert!(matches!((server.reload(), server.reload()), (Some(Err(_)), None)));
        assert!(site.reaches(&server, "old"));
    }
    std::os::unix::fs::symlink(site.write("new.pem", new.key_pem()), site.path("next")).unwrap();
    fs::rename(site.path("next"), link).unwrap();
    assert_eq!(server.reload(), Some(Ok(())));
    assert!(site.reaches(&server, "new") && !site.reaches(&server, "old"));
}
