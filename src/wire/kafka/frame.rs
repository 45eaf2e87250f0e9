//! Request and response headers, and the length-prefixed frames that carry them.
//!
//! Functions that read take a frame without its four-byte length; those that write add it. Like
//! Kafka, they ignore bytes after the last field, which some clients send.

use std::fmt;

use super::{
    ApiKey, ApiVersionsResponse, Decode, Encode, ErrorCode, Malformed, Reader, Request, Response,
    Writer,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader<'a> {
    pub api_key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    /// Empty if the client gave none.
    pub client_id: &'a str,
    /// In all the lists of the body.
    pub max_elements: usize,
}

/// Why a request cannot be served. Each is a reason to close its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadRequest {
    Malformed(Malformed),
    UnknownApi(i16),
    UnsupportedVersion(ApiKey, i16),
    /// The client may make none, for this reason.
    Forbidden(&'static str),
}

impl From<Malformed> for BadRequest {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause)
    }
}

impl fmt::Display for BadRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Malformed(cause) => write!(formatter, "the request is malformed: {cause}"),
            Self::Forbidden(reason) => formatter.write_str(reason),
            Self::UnknownApi(key) => write!(formatter, "API {key} is not one that pipit serves"),
            Self::UnsupportedVersion(api, version) => {
                let (oldest, newest) = api.versions().into_inner();
                write!(
                    formatter,
                    "{api:?} version {version} is not served; set the client to use a version \
                     from {oldest} to {newest}"
                )
            }
        }
    }
}

impl<'a> RequestHeader<'a> {
    /// Splits a request into its header and its body.
    ///
    /// ApiVersions passes at any version, since `write_api_versions` has an answer for each.
    pub fn decode(frame: &'a [u8]) -> Result<(Self, &'a [u8]), BadRequest> {
        let mut reader = Reader::new(frame, 0, false);
        let (code, version, correlation_id) = (reader.read()?, reader.read()?, reader.read()?);
        let api_key = ApiKey::from_code(code).ok_or(BadRequest::UnknownApi(code))?;
        let mut header =
            Self { api_key, version, correlation_id, client_id: "", max_elements: usize::MAX };
        if !api_key.versions().contains(&version) {
            return match api_key {
                ApiKey::ApiVersions => Ok((header, &[])),
                _ => Err(BadRequest::UnsupportedVersion(api_key, version)),
            };
        }
        // The name is only a label, so one in another encoding is no reason to refuse a client.
        header.client_id =
            str::from_utf8(reader.raw_string()?.unwrap_or_default()).unwrap_or_default();
        let mut reader = Reader::new(reader.rest(), version, api_key.is_flexible(version));
        reader.tagged_fields(&mut |_, _| Ok(()))?;
        Ok((header, reader.rest()))
    }

    /// Decodes the body that came with this header.
    pub fn body<'b, R: Request + Decode<'b>>(&self, body: &'b [u8]) -> Result<R, Malformed> {
        debug_assert_eq!(R::API, self.api_key);
        Reader::new(body, self.version, R::API.is_flexible(self.version))
            .with_max_elements(self.max_elements)
            .read()
    }
}

/// Where the answer to a request goes, and in what form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplyTo {
    pub connection: u64,
    /// The request's place in its connection's order of replies.
    pub slot: u64,
    pub correlation_id: i32,
    pub version: i16,
}

impl ReplyTo {
    /// The whole frame that carries `response`.
    pub fn frame(self, response: &impl Response) -> Vec<u8> {
        // Most replies are small, and then need one allocation.
        let mut frame = Vec::with_capacity(128);
        write_response(&mut frame, self.correlation_id, self.version, response);
        frame
    }
}

pub fn write_response<R: Response>(
    out: &mut Vec<u8>,
    correlation_id: i32,
    version: i16,
    response: &R,
) {
    let start = begin_frame(out);
    let mut header = Writer::new(out, version, has_flexible_response_header(R::API, version));
    correlation_id.encode(&mut header);
    header.tagged_fields(&[]);
    response.encode(&mut Writer::new(out, version, R::API.is_flexible(version)));
    end_frame(out, start);
}

/// Answers ApiVersions. A version that is too new gets an error in version 0, with the ranges that
/// let the client try again.
pub fn write_api_versions(out: &mut Vec<u8>, header: &RequestHeader<'_>) {
    let mut response = ApiVersionsResponse::served(header.version);
    let mut version = header.version;
    if !ApiKey::ApiVersions.versions().contains(&version) {
        response.error_code = ErrorCode::UNSUPPORTED_VERSION;
        version = 0;
    }
    write_response(out, header.correlation_id, version, &response);
}

pub fn write_request<R: Request>(
    out: &mut Vec<u8>,
    correlation_id: i32,
    version: i16,
    client_id: &str,
    request: &R,
) {
    let start = begin_frame(out);
    let mut header = Writer::new(out, version, false);
    (R::API as i16).encode(&mut header);
    version.encode(&mut header);
    correlation_id.encode(&mut header);
    client_id.encode(&mut header);
    let mut writer = Writer::new(out, version, R::API.is_flexible(version));
    writer.tagged_fields(&[]);
    request.encode(&mut writer);
    end_frame(out, start);
}

/// Decodes a response, and gives its correlation id with it.
pub fn read_response<'a, R: Response + Decode<'a>>(
    frame: &'a [u8],
    version: i16,
) -> Result<(i32, R), Malformed> {
    let mut header = Reader::new(frame, version, has_flexible_response_header(R::API, version));
    let correlation_id = header.read()?;
    header.tagged_fields(&mut |_, _| Ok(()))?;
    let response = Reader::new(header.rest(), version, R::API.is_flexible(version)).read()?;
    Ok((correlation_id, response))
}

/// A client reads the answer to ApiVersions before it knows what the broker speaks.
fn has_flexible_response_header(api: ApiKey, version: i16) -> bool {
    api != ApiKey::ApiVersions && api.is_flexible(version)
}

fn begin_frame(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; 4]);
    out.len()
}

fn end_frame(out: &mut [u8], start: usize) {
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}
