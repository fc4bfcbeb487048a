//! Request bodies that a limit must read: buffered and decoded under a cap for each and a cap for all.

use std::future::poll_fn;
use std::io::Read;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body::Body;
use pegel_core::{ByteSize, Reason, Refusal};

const DECODING_STEP: usize = 64 << 10;
/// A body grows in blocks of this size. Doubling it further would leave as much again with the allocator.
const BLOCK: usize = 1 << 20;
/// A body leaves room for this many of its size, so that a few large ones cannot keep out all small ones.
const ROOM_FOR_OTHERS: u64 = 256;

/// The memory that buffered bodies may take. Clones share it.
#[derive(Clone, Debug)]
pub struct BodyBuffers {
    per_request: u64,
    total: u64,
    timeout: Duration,
    used: Arc<AtomicU64>,
}

/// A whole request body. Its memory counts against the total until the last clone of its bytes is dropped.
#[derive(Clone, Debug, Default)]
pub struct BufferedBody {
    /// The bytes as they were sent.
    pub raw: Bytes,
    /// The bytes without their `Content-Encoding`.
    pub decoded: Bytes,
}

impl BodyBuffers {
    /// Each body may take `per_request`, as sent and again as decoded, and must arrive within `timeout`.
    pub fn new(per_request: ByteSize, total: ByteSize, timeout: Duration) -> Self {
        Self { per_request: per_request.0, total: total.0, timeout, used: Arc::default() }
    }

    /// Counts the bodies that `earlier` holds against this total too, as a reload needs.
    #[must_use]
    pub fn sharing(self, earlier: &Self) -> Self {
        Self { used: Arc::clone(&earlier.used), ..self }
    }

    /// Reads and decodes a body. Trailers are dropped.
    ///
    /// # Errors
    /// The body is too large (413), broken (400), late (408) or in an unknown encoding (415), or other
    /// bodies fill the memory (503).
    pub async fn read<B: Body>(&self, headers: &HeaderMap, body: B) -> Result<BufferedBody, Refusal> {
        let encoding = Encoding::of(headers)?;
        let raw = tokio::time::timeout(self.timeout, self.collect(body)).await.map_err(|_| {
            Refusal::new(Reason::RequestTimeout, "The request body did not arrive in time.")
        })??;
        let decoded = match encoding {
            Encoding::Gzip if !raw.is_empty() => self.decode(MultiGzDecoder::new(&raw[..])).await?,
            Encoding::Deflate if !raw.is_empty() => self.decode(ZlibDecoder::new(&raw[..])).await?,
            _ => raw.clone(),
        };
        Ok(BufferedBody { raw, decoded })
    }

    /// Whether the head of a request, with the length that it states, lets [`read`](Self::read) begin.
    pub(crate) fn may_read(&self, headers: &HeaderMap, stated: u64) -> bool {
        Encoding::of(headers).is_ok() && self.check_size(stated).is_ok()
    }

    /// Counts bytes that take the place of a body which was read.
    pub(crate) fn adopt(&self, bytes: Vec<u8>) -> Bytes {
        let counted = bytes.capacity() as u64;
        self.used.fetch_add(counted, Ordering::Relaxed);
        Bytes::from_owner(Buffer { blocks: Vec::new(), bytes, length: 0, counted, caps: self.clone() })
    }

    async fn collect<B: Body>(&self, body: B) -> Result<Bytes, Refusal> {
        let mut body = pin!(body);
        let mut buffer = Buffer::new(self);
        // A stated length only refuses. Memory is taken as bytes arrive, so that stating one holds none.
        let stated = body.size_hint();
        self.check_size(stated.lower())?;
        while let Some(frame) = poll_fn(|context| body.as_mut().poll_frame(context).map_err(broken)).await {
            if let Ok(data) = frame?.into_data() {
                buffer.append(data, stated.exact())?;
            }
        }
        Ok(buffer.finish().await)
    }

    async fn decode(&self, mut decoder: impl Read) -> Result<Bytes, Refusal> {
        let mut buffer = Buffer::new(self);
        let mut step = vec![0; DECODING_STEP];
        loop {
            match decoder.read(&mut step) {
                Ok(0) => return Ok(buffer.finish().await),
                Ok(length) => buffer.append(&step[..length], None)?,
                Err(error) => {
                    let message = format!("The request body does not match its Content-Encoding: {error}.");
                    return Err(Refusal::new(Reason::BadRequest, message));
                }
            }
            // A few kilobytes can decode to megabytes, and other requests share this thread.
            tokio::task::yield_now().await;
        }
    }

    /// Counts `more` bytes for a body that then has `size`.
    fn take(&self, more: u64, size: u64) -> Result<(), Refusal> {
        // One body of the largest size always fits, as sent and as decoded.
        let most_room = (self.total / 4).min(self.total.saturating_sub(self.per_request.saturating_mul(2)));
        let ceiling = self.total - size.saturating_mul(ROOM_FOR_OTHERS).min(most_room);
        let within_ceiling = |used: u64| Some(used + more).filter(|&used| used <= ceiling);
        self.used.try_update(Ordering::Relaxed, Ordering::Relaxed, within_ceiling).map(drop).map_err(|_| {
            Refusal::new(Reason::Unavailable, "Too many large requests are in progress. Try again.")
        })
    }

    fn check_size(&self, size: u64) -> Result<(), Refusal> {
        let cap = self.per_request.min(self.total);
        if size <= cap {
            return Ok(());
        }
        Err(Refusal::new(Reason::TooLarge, format!("The request body is larger than {}.", ByteSize(cap))))
    }
}

fn broken<E>(_: E) -> Refusal {
    Refusal::new(Reason::BadRequest, "The request body broke off before its end.")
}

/// Bytes whose capacity counts against the total.
struct Buffer {
    /// What came before `bytes`, until it is finished.
    blocks: Vec<Vec<u8>>,
    bytes: Vec<u8>,
    length: u64,
    counted: u64,
    caps: BodyBuffers,
}

impl Buffer {
    fn new(caps: &BodyBuffers) -> Self {
        Self { blocks: Vec::new(), bytes: Vec::new(), length: 0, counted: 0, caps: caps.clone() }
    }

    fn append(&mut self, mut data: impl Buf, final_size: Option<u64>) -> Result<(), Refusal> {
        let size = self.length + data.remaining() as u64;
        self.caps.check_size(size)?;
        self.bytes.put((&mut data).take((self.counted - self.length) as usize));
        if data.has_remaining() {
            let ceiling = final_size.unwrap_or(self.caps.per_request.min(self.caps.total));
            let capacity = (self.counted + self.counted.min(BLOCK as u64)).min(ceiling).max(size);
            let more = capacity - self.counted;
            self.caps.take(more, capacity)?;
            self.counted = capacity;
            if self.bytes.len() >= BLOCK {
                self.blocks.push(std::mem::take(&mut self.bytes));
            }
            self.bytes.reserve_exact(more as usize);
            self.bytes.put(data);
        }
        self.length = size;
        Ok(())
    }

    async fn finish(mut self) -> Bytes {
        if !self.blocks.is_empty() {
            let last = std::mem::replace(&mut self.bytes, Vec::with_capacity(self.length as usize));
            for block in std::mem::take(&mut self.blocks).into_iter().chain([last]) {
                self.bytes.extend(block);
                tokio::task::yield_now().await;
            }
        }
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.caps.used.fetch_sub(self.counted, Ordering::Relaxed);
    }
}

/// The content codings that Pegel reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Identity,
    Gzip,
    Deflate,
}

impl Encoding {
    pub(crate) fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        let lines = headers.get_all(CONTENT_ENCODING).iter();
        let names =
            lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
        let mut names = names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
        match (names.next().map(<[u8]>::to_ascii_lowercase).as_deref(), names.next()) {
            (None, _) => Ok(Self::Identity),
            (Some(b"gzip" | b"x-gzip"), None) => Ok(Self::Gzip),
            (Some(b"deflate"), None) => Ok(Self::Deflate),
            _ => Err(Refusal::new(
                Reason::UnsupportedMedia,
                "The Content-Encoding of this request must be gzip, deflate or none.",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::{GzEncoder, ZlibEncoder};
    use futures_util::stream;
    use http_body::Frame;
    use http_body_util::{Full, StreamBody};

    use super::*;

    fn buffers(per_request: u64, total: u64) -> BodyBuffers {
        BodyBuffers::new(ByteSize(per_request), ByteSize(total), Duration::from_secs(30))
    }

    async fn read(buffers: &BodyBuffers, encoding: &str, bytes: &[u8]) -> Result<BufferedBody, Reason> {
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, encoding.parse().unwrap())]);
        let frames = bytes.chunks(7).map(|chunk| Ok::<_, !>(Frame::data(chunk)));
        buffers.read(&headers, StreamBody::new(stream::iter(frames))).await.map_err(|refusal| refusal.reason)
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[tokio::test]
    async fn each_body_is_capped_as_sent_and_as_decoded() {
        let buffers = buffers(100, 1_000);
        assert_eq!(read(&buffers, "identity", &[1; 100]).await.unwrap().decoded, [1; 100][..]);
        assert_eq!(read(&buffers, "", &[1; 101]).await.unwrap_err(), Reason::TooLarge);
        assert_eq!(read(&buffers, "gzip", &gzip(&[1; 101])).await.unwrap_err(), Reason::TooLarge);
        let stated = buffers.read(&HeaderMap::new(), Full::new(&[1; 101][..])).await;
        assert_eq!(stated.unwrap_err().message.unwrap(), "The request body is larger than 100 B.");
        assert_eq!(buffers.used.load(Ordering::Relaxed), 0);
    }

    #[tokio::test]
    async fn encodings_are_decoded_whole_or_refused() {
        let buffers = buffers(100, 1_000);
        let members = [gzip(b"one "), gzip(b"two")].concat();
        let body = read(&buffers, "GZip", &members).await.unwrap();
        assert_eq!((&body.raw[..], &body.decoded[..]), (&members[..], &b"one two"[..]));
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        zlib.write_all(b"text").unwrap();
        assert_eq!(read(&buffers, "deflate", &zlib.finish().unwrap()).await.unwrap().decoded, "text");
        assert_eq!(read(&buffers, "gzip", &members[..15]).await.unwrap_err(), Reason::BadRequest);
        for encoding in ["br", "gzip, gzip"] {
            assert_eq!(read(&buffers, encoding, &members).await.unwrap_err(), Reason::UnsupportedMedia);
        }
    }

    #[tokio::test]
    async fn memory_is_shared_until_the_bytes_are_dropped() {
        let buffers = buffers(100, 150);
        let held = read(&buffers, "", &[1; 100]).await.unwrap().raw;
        assert_eq!(read(&buffers, "", &[1; 100]).await.unwrap_err(), Reason::Unavailable);
        drop(held);
        assert!(read(&buffers, "", &[1; 100]).await.is_ok());
    }

    #[tokio::test]
    async fn large_bodies_leave_room_for_small_ones() {
        let (buffers, mut held) = (buffers(100_000, 400_000), Vec::new());
        while let Ok(body) = buffers.read(&HeaderMap::new(), Full::new(&[1; 50_000][..])).await {
            held.push(body);
        }
        assert_eq!(held.len(), 6);
        assert!(read(&buffers, "", &[1; 100]).await.is_ok());
    }

    #[tokio::test]
    async fn a_body_of_several_blocks_comes_out_whole() {
        let buffers = buffers(8 << 20, 32 << 20);
        let sent: Vec<u8> = (0..900_000_u32).flat_map(u32::to_le_bytes).collect();
        let frames = sent.chunks(70_001).map(|chunk| Ok::<_, !>(Frame::data(chunk)));
        let body = buffers.read(&HeaderMap::new(), StreamBody::new(stream::iter(frames))).await.unwrap();
        assert!(body.decoded == sent);
        assert!(buffers.used.load(Ordering::Relaxed) < (sent.len() + BLOCK) as u64);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_body_times_out() {
        let body = StreamBody::new(stream::pending::<Result<Frame<Bytes>, !>>());
        let refusal = buffers(100, 100).read(&HeaderMap::new(), body).await.unwrap_err();
        assert_eq!(refusal.reason, Reason::RequestTimeout);
    }
}
