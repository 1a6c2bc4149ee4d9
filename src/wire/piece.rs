//! A piece of a read, whichever form its records have.

use std::sync::Arc;

use super::block::BlockPages;
use super::compress::within_limit;
use super::page::{MAX_ROWS, RunPages};
use super::v1::piece::Piece;
use super::{Compressed, Malformed};
use crate::model::{Page, Record};
use crate::runtime::Pool;

/// Yields the records of one piece, a bounded page at a time.
#[derive(Default)]
pub(crate) enum Pages {
    #[default]
    None,
    Run(RunPages),
    Block(BlockPages),
}

impl Piece {
    /// The offset after it.
    pub(crate) fn end(&self) -> u64 {
        match self {
            Self::Run(run) => run.first_offset.saturating_add(run.count.into()),
            Self::Block(block) => block.end_offset,
            Self::Gap(gap) => gap.to.saturating_add(1),
            Self::SearchedTo(offset) => *offset,
        }
    }

    pub(crate) fn count(&self) -> u32 {
        match self {
            Self::Run(run) => run.count,
            Self::Block(block) => block.count.saturating_sub(block.skip),
            Self::Gap(_) | Self::SearchedTo(_) => 0,
        }
    }

    pub(crate) fn max_record_size(&self) -> u64 {
        match self {
            Self::Run(run) => run.max_record_size,
            Self::Block(block) => block.max_record_size,
            Self::Gap(_) | Self::SearchedTo(_) => 0,
        }
    }

    /// About what it takes in memory once it is decompressed.
    pub(crate) fn unpacked_len(&self) -> u64 {
        match self {
            Self::Run(run) => {
                (run.origin.len() + run.batch.len().max(run.batch_len as usize)) as u64
            }
            Self::Block(block) => block.unpacked_len(),
            Self::Gap(_) | Self::SearchedTo(_) => 0,
        }
    }

    pub(crate) fn is_compressed(&self) -> bool {
        match self {
            Self::Run(run) => run.batch_len > 0,
            Self::Block(block) => !block.columns.iter().all(Compressed::is_plain),
            Self::Gap(_) | Self::SearchedTo(_) => false,
        }
    }

    pub(crate) fn decompress(&mut self, pool: &Pool) -> Result<(), Malformed> {
        match self {
            Self::Run(run) => {
                run.batch = Compressed::of_batch(run.batch.clone(), run.batch_len).open(pool)?;
                run.batch_len = 0;
            }
            Self::Block(block) => {
                within_limit(block.unpacked_len())?;
                for column in &mut block.columns {
                    column.data = column.open(pool)?;
                }
            }
            Self::Gap(_) | Self::SearchedTo(_) => {}
        }
        Ok(())
    }

    pub(crate) fn pages(&self, pool: &Pool) -> Result<Pages, Malformed> {
        self.pages_if(pool, |_| true)
    }

    /// A block has no pages unless it has a loss report, or `wants` says yes to its text: all its
    /// payloads, each with a newline after it. The pages' positions are positions in that text.
    pub(crate) fn pages_if(
        &self,
        pool: &Pool,
        wants: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Pages, Malformed> {
        Ok(match self {
            Self::Run(run) => Pages::Run(RunPages::new(run, pool)?),
            Self::Block(block) => {
                let pages =
                    BlockPages::open_if(block, pool, |text| block.losses > 0 || wants(text));
                pages?.map_or(Pages::None, Pages::Block)
            }
            Self::Gap(_) | Self::SearchedTo(_) => Pages::None,
        })
    }
}

impl Pages {
    pub(crate) fn next_page(&mut self) -> Result<Option<Arc<Page>>, Malformed> {
        let page = match self {
            Self::None => None,
            Self::Run(pages) => pages.next_page()?,
            Self::Block(pages) => pages.next_page(MAX_ROWS)?,
        };
        Ok(page.map(Arc::new))
    }

    pub(crate) fn try_for_each<E: From<Malformed>>(
        mut self,
        mut visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(page) = self.next_page()? {
            (0..page.rows.len()).try_for_each(|index| visit(Record::new(page.clone(), index)))?;
        }
        Ok(())
    }

    pub(crate) fn for_each(self, mut visit: impl FnMut(Record)) -> Result<(), Malformed> {
        self.try_for_each(|record| {
            visit(record);
            Ok(())
        })
    }
}
