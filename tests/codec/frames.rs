//! Headers, version negotiation, and requests written out by hand.

use bytes::Bytes;
use kafka_protocol::messages as reference;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use pipit::wire::kafka::*;

use crate::damage::{cap_memory, damaged};
use crate::seeds;

fn request_frame(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    [&key.to_be_bytes()[..], &version.to_be_bytes(), b"\0\0\0\x07\0\x02me", body].concat()
}

fn without_length(frame: &[u8]) -> &[u8] {
    let (length, rest) = frame.split_first_chunk().unwrap();
    assert_eq!(u32::from_be_bytes(*length) as usize, rest.len());
    rest
}

#[test]
fn headers_are_those_of_the_reference() {
    for (version, request_header, response_header) in [(3, 1, 0), (4, 2, 1)] {
        let mut out = b"earlier".to_vec();
        write_request(&mut out, 7, version, "me", &HeartbeatRequest::default());
        let frame = without_length(&out[7..]);
        let mut rest = Bytes::copy_from_slice(frame);
        let theirs = reference::RequestHeader::decode(&mut rest, request_header).unwrap();
        assert_eq!((theirs.request_api_key, theirs.request_api_version), (12, version));
        assert_eq!((theirs.correlation_id, theirs.client_id.as_deref()), (7, Some("me")));
        let api_key = ApiKey::Heartbeat;
        let header = RequestHeader {
            max_elements: usize::MAX,
            api_key,
            version,
            correlation_id: 7,
            client_id: "me",
        };
        assert_eq!(RequestHeader::decode(frame), Ok((header, &rest[..])));

        let mut expected = Vec::new();
        let theirs = reference::ResponseHeader::default().with_correlation_id(7);
        theirs.encode(&mut expected, response_header).unwrap();
        reference::HeartbeatResponse::default().encode(&mut expected, version).unwrap();
        let mut out = Vec::new();
        write_response(&mut out, 7, version, &HeartbeatResponse::default());
        assert_eq!(without_length(&out), expected);
        assert_eq!(read_response(&expected, version), Ok((7, HeartbeatResponse::default())));
    }
}

#[test]
fn unknown_tags_and_trailing_bytes_are_passed_over() {
    let mut frame = Vec::new();
    let header = reference::RequestHeader::default()
        .with_request_api_key(1)
        .with_request_api_version(12)
        .with_client_id(None)
        .with_unknown_tagged_field(9, Bytes::from_static(b"later"));
    header.encode(&mut frame, 2).unwrap();
    let request = reference::FetchRequest::default()
        .with_min_bytes(5)
        .with_cluster_id(Some(StrBytes::from_static_str("cluster")))
        .with_unknown_tagged_field(200, Bytes::from(vec![1; 300]));
    request.encode(&mut frame, 12).unwrap();
    frame.extend(b"\0\0\0");

    let (header, body) = RequestHeader::decode(&frame).unwrap();
    assert_eq!(header.client_id, "");
    assert_eq!(header.body(body), Ok(FetchRequest { min_bytes: 5, ..Default::default() }));
}

#[test]
fn api_versions_that_is_too_new_is_answered_in_version_0() {
    let frame = request_frame(18, 99, b"anything");
    let mut out = Vec::new();
    write_api_versions(&mut out, &RequestHeader::decode(&frame).unwrap().0);
    let (id, response): (_, ApiVersionsResponse) = read_response(without_length(&out), 0).unwrap();
    assert_eq!((id, response.error_code), (7, ErrorCode::UNSUPPORTED_VERSION));
    assert!(response.api_keys.contains(&ApiVersion {
        api_key: 18,
        min_version: 0,
        max_version: 4
    }));
}

#[test]
fn produce_is_advertised_from_0_and_served_from_3() {
    assert_eq!(ApiKey::Produce.advertised().min_version, 0);
    let refusal = BadRequest::UnsupportedVersion(ApiKey::Produce, 2);
    assert_eq!(RequestHeader::decode(&request_frame(0, 2, b"")), Err(refusal));
    assert_eq!(
        RequestHeader::decode(&request_frame(999, 0, b"")),
        Err(BadRequest::UnknownApi(999))
    );
}

#[test]
fn a_declared_count_takes_no_memory() {
    cap_memory();
    let frame = request_frame(3, 1, b"\x7f\xff\xff\xff\0\x01a");
    let (header, body) = RequestHeader::decode(&frame).unwrap();
    assert_eq!(header.body::<MetadataRequest>(body), Err(Malformed::Truncated));
}

#[test]
fn tiny_elements_cannot_fill_memory() {
    let count = ELEMENT_BUDGET_BYTES / size_of::<MetadataRequestTopic>();
    let decode = |count: usize| {
        let body = [&(count as u32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
        let request: MetadataRequest = Reader::new(&body, 1, false).read()?;
        Ok(request.topics.unwrap().capacity())
    };
    assert_eq!(decode(count), Ok(count));
    assert_eq!(decode(count + 1), Err(Malformed::TooManyElements));
}

#[test]
fn the_metadata_of_the_largest_cluster_fits_the_budget() {
    let (replica_nodes, isr_nodes) = (vec![1, 2, 3], vec![1, 2, 3]);
    let partition = MetadataResponsePartition { replica_nodes, isr_nodes, ..Default::default() };
    let partitions = vec![partition];
    let topic = MetadataResponseTopic { name: Some("t"), partitions, ..Default::default() };
    let response = MetadataResponse { topics: vec![topic; 20_000], ..Default::default() };
    let mut out = Vec::new();
    write_response(&mut out, 7, 13, &response);
    assert!(read_response(without_length(&out), 13) == Ok((7, response)));
}

#[test]
fn offset_commit_1_carries_a_timestamp() {
    let body = b"\0\x01g\0\0\0\x02\0\x01m\0\0\0\x01\0\x01t\0\0\0\x01\
                 \0\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\x05\0\x01x";
    let request: OffsetCommitRequest = Reader::new(body, 1, false).read().unwrap();
    let expected = OffsetCommitRequestPartition {
        partition_index: 3,
        committed_offset: 4,
        committed_leader_epoch: -1,
        commit_timestamp: 5,
        committed_metadata: Some("x"),
    };
    assert_eq!(request.topics[0].partitions, [expected]);
}

#[test]
fn null_is_sent_as_empty_where_a_version_forbids_it() {
    for (version, expected) in [(6, Some("")), (7, None)] {
        let mut out = Vec::new();
        write_response(&mut out, 7, version, &JoinGroupResponse::default());
        let (_, read): (_, JoinGroupResponse) = read_response(&out[4..], version).unwrap();
        assert_eq!(read.protocol_name, expected);
    }
}

#[test]
fn an_overlong_message_is_cut_between_characters() {
    let error_message = Some("é".repeat(20_000).into());
    let mut out = Vec::new();
    write_response(
        &mut out,
        7,
        1,
        &FindCoordinatorResponse { error_message, ..Default::default() },
    );
    let (_, read): (_, FindCoordinatorResponse) = read_response(&out[4..], 1).unwrap();
    assert_eq!(read.error_message.unwrap().len(), MAX_STRING_BYTES - 1);
}

#[test]
fn a_damaged_header_is_refused_or_within_the_served_versions() {
    cap_memory();
    for (_, mut rng) in seeds() {
        let mut frame = Vec::new();
        write_request(&mut frame, 7, 12, "client", &FetchRequest::default());
        for _ in 0..200 {
            if let Ok((header, _)) = RequestHeader::decode(&damaged(&mut rng, &frame[4..24])) {
                let api = header.api_key;
                assert!(api == ApiKey::ApiVersions || api.versions().contains(&header.version));
            }
        }
    }
}
