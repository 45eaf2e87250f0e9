//! The little of HTTP that the status needs: a request's head in, and a whole response out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::digest::{SHA256, digest};

use super::Format;

/// Browsers send under a kibibyte, and some cookies of other programs on the same host.
pub const HEAD_BYTES_MAX: usize = 8 << 10;
const HEADERS_MAX: usize = 64;
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Page,
    Health,
    Census(Format),
    Unknown,
}

/// How a request is to be answered.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    pub route: Route,
    pub has_body: bool,
    pub is_last: bool,
}

pub struct Request {
    pub manner: Manner,
    /// The user and the password, as SASL PLAIN has them.
    pub token: Option<Vec<u8>>,
}

/// The status line, and what to do about it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal(&'static str, &'static str);

pub const UNAUTHORISED: Refusal =
    Refusal("401 Unauthorized", "log in as one of the cluster's users");
pub const FORBIDDEN: Refusal = Refusal(
    "403 Forbidden",
    "an administrator can allow this with `pipit acl allow --user NAME describe --cluster`",
);
pub const NOT_FOUND: Refusal =
    Refusal("404 Not Found", "there are /, /status.json, /metrics and /healthz");
pub const BUSY: Refusal = Refusal("503 Service Unavailable", "too many are asking; try again");
pub const NOT_JOINED: Refusal = Refusal(
    "503 Service Unavailable",
    "this node has not joined its cluster; start the others, and set cluster.join if the network blocks multicast",
);
const MALFORMED: Refusal = Refusal("400 Bad Request", "send plain HTTP/1.1, without a body");
const READ_ONLY: Refusal = Refusal("405 Method Not Allowed", "the status is read-only");
const TOO_LARGE: Refusal = Refusal("431 Request Header Fields Too Large", "send at most 8 KiB");

/// Where the first request in these bytes ends, or enough of it to refuse it.
pub fn end_of_head(bytes: &[u8]) -> Option<usize> {
    let bytes = &bytes[..bytes.len().min(HEAD_BYTES_MAX)];
    let is_blank_line =
        |&at: &usize| [&b"\n\n"[..], b"\n\r\n"].iter().any(|it| bytes[..at].ends_with(it));
    let is_hopeless =
        bytes.len() == HEAD_BYTES_MAX || bytes.first().is_some_and(|it| !it.is_ascii_uppercase());
    (0..=bytes.len()).find(is_blank_line).or(is_hopeless.then_some(bytes.len()))
}

impl Request {
    pub fn parse(head: &[u8]) -> Result<Self, Refusal> {
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(head) {
            Ok(status) if status.is_complete() => {}
            Ok(_) if head.len() >= HEAD_BYTES_MAX => return Err(TOO_LARGE),
            Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
            _ => return Err(MALFORMED),
        }
        let header = |name: &str| {
            let found = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
            found.map(|it| it.value.trim_ascii())
        };
        if !matches!(request.method, Some("GET" | "HEAD")) {
            return Err(READ_ONLY);
        } else if header("transfer-encoding")
            .or(header("content-length"))
            .is_some_and(|it| it != b"0")
        {
            return Err(MALFORMED);
        }
        let route = match request.path.and_then(|path| path.split('?').next()) {
            Some("/") => Route::Page,
            Some("/healthz") => Route::Health,
            Some("/status.json") => Route::Census(Format::Json),
            Some("/metrics") => Route::Census(Format::Metrics),
            _ => Route::Unknown,
        };
        let closes = header("connection").is_some_and(|it| it.eq_ignore_ascii_case(b"close"));
        let (has_body, is_last) =
            (request.method == Some("GET"), closes || request.version == Some(0));
        let token = header("authorization").map(|value| plain_token(value).ok_or(UNAUTHORISED));
        Ok(Self { manner: Manner { route, has_body, is_last }, token: token.transpose()? })
    }
}

fn plain_token(authorization: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = authorization.split_at_checked("Basic ".len())?;
    let pair = BASE64
        .decode(encoded.trim_ascii())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case(b"Basic "))?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    Some([b"\0", &pair[..colon], b"\0", &pair[colon + 1..]].concat())
}

impl Manner {
    /// For a request that could not be read.
    pub const ABRUPT: Self = Self { route: Route::Unknown, has_body: true, is_last: true };

    fn respond(self, status: &str, content_type: &str, more_headers: &str, body: &[u8]) -> Vec<u8> {
        let (length, connection) = (body.len(), if self.is_last { "close" } else { "keep-alive" });
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\
             Connection: {connection}\r\n{more_headers}\r\n"
        );
        [head.as_bytes(), if self.has_body { body } else { &[] }].concat()
    }

    pub fn refuse(self, refusal @ Refusal(status, way_out): Refusal) -> Vec<u8> {
        let header = match refusal {
            UNAUTHORISED => "WWW-Authenticate: Basic realm=\"pipit\", charset=\"UTF-8\"\r\n",
            READ_ONLY => "Allow: GET, HEAD\r\n",
            _ => "",
        };
        self.respond(status, TEXT, header, format!("{way_out}\n").as_bytes())
    }

    pub fn health(self, fault: Option<String>) -> Vec<u8> {
        let status = if fault.is_some() { BUSY.0 } else { "200 OK" };
        self.respond(status, TEXT, "", format!("{}\n", fault.as_deref().unwrap_or("ok")).as_bytes())
    }

    pub fn census(self, body: &[u8]) -> Vec<u8> {
        let content_type = match self.route {
            Route::Census(Format::Metrics) => "text/plain; version=0.0.4; charset=utf-8",
            _ => "application/json",
        };
        self.respond("200 OK", content_type, "", body)
    }

    /// Its policy lets only its own script run, whatever a client may have called itself.
    pub fn page(self) -> Vec<u8> {
        let [style, script] =
            [STYLE, SCRIPT].map(|it| BASE64.encode(digest(&SHA256, it.as_bytes())));
        let policy = format!(
            "Content-Security-Policy: default-src 'none'; connect-src 'self'; img-src data:; \
             style-src 'sha256-{style}'; script-src 'sha256-{script}'; frame-ancestors 'none'\r\n"
        );
        let page = include_str!("page.html")
            .replace("<style></style>", &format!("<style>{STYLE}</style>"))
            .replace("<script></script>", &format!("<script>{SCRIPT}</script>"));
        self.respond("200 OK", "text/html; charset=utf-8", &policy, page.as_bytes())
    }
}
