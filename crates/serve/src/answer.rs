//! The bytes of an answer, which count against the budget until the last of them is sent.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use streamloom::Tensor;

use crate::budget::Claim;
use crate::failure::Failure;

/// Text is kept in pieces that double up to this size, so that growing never copies it.
const LARGEST_PIECE: usize = 1 << 20;
const FIRST_PIECE: usize = 4 << 10;

/// An answer that is being written.
pub struct Answer {
    claim: Arc<Claim>,
    finished: VecDeque<Bytes>,
    /// The text after those.
    text: Vec<u8>,
}

impl Answer {
    pub fn new(claim: Arc<Claim>) -> Self {
        Self { claim, finished: VecDeque::new(), text: Vec::new() }
    }

    pub fn length(&self) -> usize {
        self.finished.iter().map(Bytes::len).sum::<usize>() + self.text.len()
    }

    /// The end of the text, to which the caller may append up to `bytes` bytes.
    pub fn room(&mut self, bytes: usize) -> Result<&mut Vec<u8>, Failure> {
        if self.text.capacity() - self.text.len() < bytes {
            let capacity = (2 * self.text.capacity()).clamp(FIRST_PIECE, LARGEST_PIECE);
            self.finish_text();
            self.claim.reserve(&mut self.text, capacity.max(bytes))?;
        }
        Ok(&mut self.text)
    }

    pub fn push_text(&mut self, text: &str) -> Result<(), Failure> {
        self.room(text.len())?.extend_from_slice(text.as_bytes());
        Ok(())
    }

    /// Appends a tensor's bytes without copying them. The claim covers them already.
    pub fn push_tensor(&mut self, tensor: Tensor) {
        self.finish_text();
        self.push(Content::Tensor(tensor));
    }

    /// The body fails, and so closes its connection, unless the client takes it within `timeout`.
    pub fn into_body(self, timeout: Duration) -> Body {
        Body::new(Unsent { pieces: self.into_pieces(), deadline: Instant::now() + timeout })
    }

    pub fn into_pieces(mut self) -> VecDeque<Bytes> {
        self.finish_text();
        self.finished
    }

    fn finish_text(&mut self) {
        let text = std::mem::take(&mut self.text);
        self.push(Content::Text(text));
    }

    fn push(&mut self, content: Content) {
        let bytes = Bytes::from_owner(Piece { content, claim: self.claim.clone() });
        self.finished.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
    }
}

enum Content {
    Text(Vec<u8>),
    Tensor(Tensor),
}

/// It is the piece that holds the claim, since hyper drops a body as soon as it has taken the last piece.
struct Piece {
    content: Content,
    claim: Arc<Claim>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        match &self.content {
            Content::Text(text) => text,
            Content::Tensor(tensor) => tensor.as_bytes(),
        }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.claim.shrink(match &self.content {
            Content::Text(text) => text.capacity(),
            Content::Tensor(tensor) => tensor.as_bytes().len(),
        });
    }
}

struct Unsent {
    pieces: VecDeque<Bytes>,
    /// The socket limits the wait for each piece, which alone would let a slow reader go on for hours.
    deadline: Instant,
}

impl HttpBody for Unsent {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, io::Error>>> {
        if !self.pieces.is_empty() && Instant::now() > self.deadline {
            return Poll::Ready(Some(Err(io::ErrorKind::TimedOut.into())));
        }
        Poll::Ready(self.pieces.pop_front().map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.pieces.iter().map(|piece| piece.len() as u64).sum())
    }
}
