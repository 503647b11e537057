//! Bodies that are compressed, in either direction.

use std::io::{self, Read, Write};
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::ACCEPT_ENCODING;
use flate2::Compression;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::answer::Answer;
use crate::budget::Claim;
use crate::failure::Failure;

const PIECE: usize = 16 << 10;

#[derive(Clone, Copy)]
pub enum Encoding {
    Gzip,
    Deflate,
}

impl Encoding {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Gzip, Self::Deflate]
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }

    /// The first that a client takes for its answer.
    pub fn accepted(headers: &HeaderMap) -> Option<Self> {
        let offered = |offer: &str| {
            let (name, weight) = offer.split_once(';').unwrap_or((offer, ""));
            let is_refused =
                weight.split_once('=').is_some_and(|(_, it)| it.trim().parse() == Ok(0.0));
            Self::named(name).filter(|_| !is_refused)
        };
        headers.get(ACCEPT_ENCODING)?.to_str().ok()?.split(',').find_map(offered)
    }

    /// `claim` covers `body`, and comes to cover the result instead. It stops as soon as that passes `limit`.
    pub fn inflate(self, body: Vec<u8>, limit: usize, claim: &Claim) -> Result<Vec<u8>, Failure> {
        let mut reader: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(&body[..])),
            Self::Deflate => Box::new(ZlibDecoder::new(&body[..])),
        };
        let invalid =
            |cause| Failure::bad_request(format!("the body is not valid {}: {cause}", self.name()));
        let mut bytes = Vec::new();
        let mut piece = [0; PIECE];
        while let len @ 1.. = reader.read(&mut piece).map_err(invalid)? {
            if len > limit - bytes.len() {
                return Err(Failure::too_large(limit).within("once it is inflated"));
            }
            claim.append(&mut bytes, &piece[..len], limit)?;
        }
        claim.shrink(body.capacity());
        Ok(bytes)
    }

    /// Each piece of `answer` is freed once it has been read.
    pub fn deflate(self, answer: Answer, claim: Arc<Claim>) -> Result<Answer, Failure> {
        let mut pieces = answer.into_pieces().into_iter();
        let mut sink = Sink { answer: Answer::new(claim), failure: None };
        let written = match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(&mut sink, Compression::fast());
                pieces
                    .try_for_each(|piece| encoder.write_all(&piece))
                    .and_then(|()| encoder.try_finish())
            }
            Self::Deflate => {
                let mut encoder = ZlibEncoder::new(&mut sink, Compression::fast());
                pieces
                    .try_for_each(|piece| encoder.write_all(&piece))
                    .and_then(|()| encoder.try_finish())
            }
        };
        match written {
            Ok(()) => Ok(sink.answer),
            Err(error) => Err(sink.failure.unwrap_or_else(|| Failure::internal(error))),
        }
    }
}

/// An answer as a writer, which keeps the reason if the budget has no room.
struct Sink {
    answer: Answer,
    failure: Option<Failure>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.answer.room(bytes.len()) {
            Ok(room) => room.write(bytes),
            Err(failure) => {
                self.failure = Some(failure);
                Err(io::ErrorKind::OutOfMemory.into())
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
