//! Settings, patterns, SCRAM, certificates, lines, HTTP and mDNS. An input's first byte says which.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use pipit::auth::scram::{self, Attempt, Challenge, Opening};
use pipit::cluster::{SETTINGS, TopicSettings};
use pipit::config::{self, Files, Given, Overrides};
use pipit::status::http;
use pipit::wire::access::{Credential, Hash};
use pipit::wire::mdns::{self, Packet, Record};
use pipit::wire::pattern::Pattern;
use pipit::wire::secret::LinkKey;
use rustix::fs::{MemfdFlags, memfd_create};

use super::lines::Lines;
use super::{Target, certificates};

pub const TARGET: Target = Target { name: "texts", seeds, run, memory_bytes: 4 << 20 };

struct Parser {
    seeds: fn() -> Vec<Vec<u8>>,
    run: fn(&[u8]) -> bool,
}

const PARSERS: [Parser; 11] = [
    Parser { seeds: settings_files, run: read_settings },
    Parser { seeds: topic_settings, run: read_topic_settings },
    Parser { seeds: patterns, run: read_pattern },
    Parser { seeds: || vec![[&LOGIN.opening[..], &LOGIN.proof].join(&b'\n')], run: serve_login },
    Parser {
        seeds: || vec![LOGIN.challenge.clone()],
        run: |it| attempt().0.prove(it, b"").is_some(),
    },
    Parser { seeds: certificates::certificates, run: certificates::read_certificate },
    Parser { seeds: certificates::names, run: certificates::read_name },
    Parser { seeds: certificates::pem_files, run: certificates::read_pem },
    Parser { seeds: || saved_in_every_way("one\n\ntwo \u{1f426}\nthree"), run: split_lines },
    Parser { seeds: http_requests, run: read_http },
    Parser { seeds: mdns_packets, run: read_mdns },
];

fn seeds() -> Vec<Vec<u8>> {
    let seeds_of = |(kind, parser): (u8, &Parser)| {
        (parser.seeds)().into_iter().map(move |text| [vec![kind], text].concat())
    };
    (0..).zip(&PARSERS).flat_map(seeds_of).collect()
}

fn run(input: &[u8]) -> bool {
    let Some((&kind, text)) = input.split_first() else { return false };
    (PARSERS[usize::from(kind) % PARSERS.len()].run)(text)
}

pub fn saved_in_every_way(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
    let old_mac = text.replace('\n', "\r");
    vec![
        text.into(),
        old_mac.into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        windows.into(),
    ]
}

const SECRET: &str = "hunter2-hunter2-hunter2";

fn settings_files() -> Vec<Vec<u8>> {
    let examples = include_str!("../../../boards/service/pipit.toml").lines().map(|line| {
        line.strip_prefix('#').filter(|rest| rest.starts_with(char::is_alphabetic)).unwrap_or(line)
    });
    let is_setting = |line: &&str| !line.starts_with('#') && !line.contains("...\"");
    let mut packaged: Vec<&str> = examples.filter(is_setting).collect();
    let secret = format!("secret = '{SECRET}'");
    packaged.insert(packaged.iter().position(|line| *line == "[cluster]").unwrap() + 1, &secret);
    let others = [
        &packaged.join("\n"),
        "[listeners.a]\nlisten = '[::1]:1'\nadvertise = 'gw1:2'\nmechanisms = ['plain']\ntls = true\n\
         client_certificates = 'optional'\nallow_anonymous = 'by-acl'\n[tls]\nissuer = 'a'\nca = 'b'",
        &format!("auth = {{ admin_password = '{SECRET}', reauthenticate_after = '1.5 h' }}"),
        &format!("wifi = {{ name = 'Café', password = '{SECRET}', country = 'GB' }}"),
        "[topic.'a.b']\npartitions = 2\nretention.ms = '1d'\n[topic.c]\n[user.d]\nadmin = true\nallow = ['read topic a*']",
        "[limits]\nmemory = '64 MiB'\nrequest_elements = 0x400\nlogin_timeout = '500ms'",
        "[storage]\nmax_size = '80%'\nflushes_per_second = 1_0\nscrub_rate = '64k'",
        "host.ssh_key = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me'",
    ];
    let mut files = saved_in_every_way("[node]\nid = 7\n");
    files.extend(others.map(Vec::from));
    files
}

/// Whether applying it would read a file or look a name up, which no fuzzer may choose.
fn reaches_out(given: &Given) -> bool {
    let is_numeric =
        given.text().parse::<SocketAddr>().is_ok() || given.text().parse::<IpAddr>().is_ok();
    given.key.ends_with("_file") || given.key.ends_with(".listen") && !is_numeric
}

fn read_settings(text: &[u8]) -> bool {
    let mut file = std::fs::File::from(memfd_create("pipit.toml", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(text).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let Ok(files) = Files::of(Some(path.as_ref())) else { return false };
    let flags: Vec<Given> =
        files.effective().into_iter().filter(|it| !reaches_out(it)).cloned().collect();
    let is_hidden = |given: &Given| {
        !given.key.contains(SECRET) && (given.is_secret() || !given.value.contains(SECRET))
    };
    let must_hide = flags.iter().all(is_hidden);
    match config::load(&Files::default(), &Overrides { flags, ..Overrides::default() }) {
        Ok(config) => {
            for (name, text) in config.host.files() {
                assert!(
                    !text.contains(|it: char| it.is_control() && !"\n\t".contains(it)),
                    "{name}: {text:?}"
                );
                assert!(name != "hostname" || text.lines().count() == 1);
            }
            true
        }
        Err(error) => {
            assert!(!(must_hide && error.contains(SECRET)), "{error}");
            false
        }
    }
}

fn http_requests() -> Vec<Vec<u8>> {
    [
        "GET /metrics?a HTTP/1.1\r\nAuthorization: Basic YTpi\r\nConnection: close\r\n\r\n",
        "HEAD / HTTP/1.0\n\n",
    ]
    .map(Vec::from)
    .into()
}

fn read_http(bytes: &[u8]) -> bool {
    let Some(end) = http::end_of_head(bytes) else {
        assert!(bytes.len() < http::HEAD_BYTES_MAX);
        return false;
    };
    assert!((1..=http::HEAD_BYTES_MAX).contains(&end));
    http::Request::parse(&bytes[..end]).is_ok()
}

const MDNS_KEYS: [LinkKey; 1] = [LinkKey([1; 32])];
const MDNS_PEER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 9093);

fn mdns_packets() -> Vec<Vec<u8>> {
    let answer = Packet { records: Record::of_node(&MDNS_KEYS, 7, MDNS_PEER), ..Packet::default() };
    vec![answer.write(), Packet::query(1, mdns::SERVICE, mdns::PTR).write()]
}

fn read_mdns(bytes: &[u8]) -> bool {
    Packet::read(bytes)
        .inspect(|it| assert!(it.peers(&MDNS_KEYS).all(|peer| peer == (7, MDNS_PEER))))
        .is_some()
}

fn topic_settings() -> Vec<Vec<u8>> {
    let lines = SETTINGS.iter().filter_map(|it| Some(format!("{}={}", it.name, it.default?)));
    lines
        .chain(["cleanup.policy=compact,delete\nsegment.bytes=65536".into()])
        .map(Vec::from)
        .collect()
}

fn read_topic_settings(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let Ok(settings) = TopicSettings::of(text.lines().filter_map(|line| line.split_once('=')))
    else {
        return false;
    };
    _ = (settings.cleanup(), settings.timestamps(1_800_000_000_000), settings.compression());
    _ = (settings.max_batch_bytes(), settings.min_in_sync(), settings.segment_bytes());
    assert_eq!(TopicSettings::of(settings.given()).as_ref(), Ok(&settings));
    true
}

fn patterns() -> Vec<Vec<u8>> {
    ["line1\nline1", "line-[0-9]{1,3}\\.(in|out)+.*\nline-12.in", "(?i)\\w*?\\b[^a]$\nLine!"]
        .map(Vec::from)
        .into()
}

fn read_pattern(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let (pattern, name) = text.split_once('\n').unwrap_or((&text, ""));
    let Ok(compiled) = Pattern::new(pattern) else { return false };
    let matches = compiled.cost(name) <= Pattern::BUDGET && compiled.matches(name);
    assert!(!matches || name == pattern || !pattern.chars().all(char::is_alphanumeric));
    matches
}

struct Login {
    credential: Credential,
    opening: Vec<u8>,
    challenge: Vec<u8>,
    proof: Vec<u8>,
}

fn attempt() -> (Attempt, Vec<u8>) {
    Attempt::new(Hash::Sha256, "line=1,a", b"client")
}

static LOGIN: LazyLock<Login> = LazyLock::new(|| {
    let (hash, iterations) = (Hash::Sha256, *scram::ITERATIONS.start());
    let salted = scram::salted_password(hash, SECRET.as_bytes(), b"salt", iterations);
    let credential = scram::credential(hash, &salted, b"salt", iterations);
    let (attempt, opening) = attempt();
    let challenge =
        Challenge::new(&Opening::read(&opening).unwrap(), credential.clone(), b"broker").1;
    let proof = attempt.prove(&challenge, SECRET.as_bytes()).unwrap().0;
    Login { credential, opening, challenge, proof }
});

/// The client's two messages, each on a line.
fn serve_login(text: &[u8]) -> bool {
    let mut lines = text.splitn(2, |&byte| byte == b'\n');
    let Some((opening, proof)) = lines.next().and_then(Opening::read).zip(lines.next()) else {
        return false;
    };
    let (challenge, _) = Challenge::new(&opening, LOGIN.credential.clone(), b"broker");
    let is_proved = challenge.conclude(proof).is_some();
    assert!(!is_proved || (&*opening.user, proof) == ("line=1,a", &LOGIN.proof));
    is_proved
}

fn split_lines(text: &[u8]) -> bool {
    let split = |chunk_bytes: usize| {
        let (mut lines, mut found) = (Lines::default(), Vec::new());
        for chunk in text.chunks(chunk_bytes).chain([&[][..]]) {
            lines.feed(chunk);
            while let Some(line) = lines.next()? {
                found.push(line.to_vec());
            }
        }
        Ok::<_, super::lines::BadLine>(found)
    };
    let at_once = split(usize::MAX);
    assert_eq!(split(1 + text.len() % 5), at_once);
    at_once.is_ok_and(|lines| {
        assert!(lines.iter().all(|line| !line.contains(&b'\n')));
        true
    })
}
