//! Unary gRPC calls over the listener's HTTP/2.

use bytes::{BufMut, Bytes};
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use pegel_tower::ResponseBody;
use prost::Message;

use super::{Fault, Reply};
use crate::listener::ClientBody;

/// A flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;

pub(super) async fn receive<M: Message + Default>(body: ClientBody) -> Result<M, Fault> {
    let bytes = super::read(body).await?;
    match bytes.split_first_chunk::<PREFIX_BYTES>() {
        Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => {
            M::decode(bytes.slice(PREFIX_BYTES..)).map_err(|error| Fault::bad_request(error.to_string()))
        }
        Some(([1, ..], _)) => Err(Fault::new(StatusCode::NOT_IMPLEMENTED, "Messages may not be compressed.")),
        _ => Err(Fault::bad_request("A call has exactly one message.")),
    }
}

pub(super) fn send(message: &impl Message) -> Reply {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode(&mut bytes).expect("a vector grows as needed");
    let trailers =
        HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from_static("0"))]);
    let frames = [Frame::data(Bytes::from(bytes)), Frame::trailers(trailers)];
    let mut response = Response::new(ResponseBody::boxed(StreamBody::new(stream::iter(frames.map(Ok)))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

pub(super) fn fail(fault: &Fault) -> Reply {
    let mut response = Response::default();
    *response.status_mut() = fault.status;
    pegel_tower::grpc::translate(&mut response, &fault.message);
    response.map(ResponseBody::whole)
}
