//! The tasks' output on this command's own two streams, with a progress bar below it on a terminal.

use std::io::{Read, Seek, SeekFrom};

use anyhow::Result;
use covey_api::{GridJobStatus, JobPhase, JobReason};
use covey_client::gridjob::{Observer, Reader};
use covey_proto::v1::{self, Verdict};
use covey_tasks::paths;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::io::{AsyncWrite, AsyncWriteExt};

const BUFFER_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// In the order in which records and attempts list their output.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
}

/// Writes happen on other threads, so that a pager that stops reading does not stop the hub inside the command.
pub struct Console {
    bar: ProgressBar,
    is_drawn: bool,
    /// The stream that the buffer is for.
    stream: Stream,
    buffer: Vec<u8>,
    /// Whether the last output did not end its line. The bar is not drawn then, since it would erase that line.
    is_mid_line: bool,
    waiting_for: String,
}

impl Console {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{elapsed_precise} {bar:24} {human_pos}/{human_len} {wide_msg}");
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
            .with_style(style.expect("the template is valid"));
        Self {
            bar,
            is_drawn: false,
            stream: Stream::Stdout,
            buffer: Vec::new(),
            is_mid_line: false,
            waiting_for: String::new(),
        }
    }

    fn draw(&mut self, message: String) {
        if !self.is_mid_line && !std::mem::replace(&mut self.is_drawn, true) {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_message(message);
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            self.bar.finish_and_clear();
            let (style, elapsed) = (self.bar.style(), self.bar.elapsed());
            self.bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
                .with_style(style)
                .with_elapsed(elapsed);
        }
    }

    pub async fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() && (stream != self.stream || self.buffer.len() > BUFFER_BYTES) {
            self.flush().await?;
            self.stream = stream;
        }
        self.buffer.extend(bytes);
        Ok(())
    }

    /// Writes a line to standard error. Control characters are removed, since the text may come from a peer.
    pub async fn note(&mut self, text: &str) -> Result<()> {
        self.write(Stream::Stderr, format!("{}\n", text.replace(char::is_control, " ")).as_bytes()).await
    }

    pub async fn flush(&mut self) -> Result<()> {
        let Some(last) = self.buffer.last().copied() else { return Ok(()) };
        self.clear();
        let is_seen = self.stream == Stream::Stderr || std::io::IsTerminal::is_terminal(&std::io::stdout());
        self.is_mid_line = if is_seen { last != b'\n' } else { self.is_mid_line };
        let mut output: Box<dyn AsyncWrite + Unpin> = if self.stream == Stream::Stdout {
            Box::new(tokio::io::stdout())
        } else {
            Box::new(tokio::io::stderr())
        };
        output.write_all(&std::mem::take(&mut self.buffer)).await?;
        Ok(output.flush().await?)
    }

    /// Prints an attempt's standard output and standard error, and then why it failed if it did. The first `skipped`
    /// bytes of each stream are left out.
    pub async fn print(&mut self, reader: &mut Reader, record: &v1::Record, skipped: [u64; 2]) -> Result<()> {
        for ((stream, data), skipped) in
            Stream::BOTH.into_iter().zip([&record.stdout, &record.stderr]).zip(skipped)
        {
            let Some(data) = data.as_ref().filter(|data| data.length() > skipped) else { continue };
            if data.blob().is_none() {
                self.write(stream, &data.inline[skipped as usize..]).await?;
                continue;
            }
            let (mut file, mut piece) = (tempfile::tempfile()?, vec![0; BUFFER_BYTES]);
            reader.fetch(data, &mut file, self).await?;
            file.seek(SeekFrom::Start(skipped))?;
            while let count @ 1.. = file.read(&mut piece)? {
                self.write(stream, &piece[..count]).await?;
            }
        }
        let what = match (record.verdict(), record.exit_code) {
            (Verdict::Succeeded | Verdict::Stopped, _) if record.remark.is_empty() => return Ok(()),
            (Verdict::Succeeded | Verdict::Stopped, _) => "succeeded".into(),
            (Verdict::Withdrawn, _) => "had its result withdrawn".into(),
            (Verdict::TimedOut, _) => "timed out".into(),
            (Verdict::OutOfMemory, _) => "ran out of memory".into(),
            (Verdict::Disagreed, _) => "had runs whose outputs did not agree".into(),
            (Verdict::Failed, Some(code)) if record.remark.is_empty() => {
                format!("failed with exit code {code}")
            }
            (Verdict::Failed, _) => "failed".into(),
        };
        let parameters = reader.parameters(record, self).await?;
        let parameters =
            Vec::from_iter(parameters.iter().map(|(name, value)| format!("{name}={}", paths::show(value))));
        let parts = [
            Some(format!("covey: task {}", record.task + 1)),
            (reader.steps.len() > 1).then(|| format!(" of step {}", reader.steps[record.step as usize].name)),
            (!parameters.is_empty()).then(|| format!(" ({})", parameters.join(", "))),
            Some(format!(" {what}")),
            (!reader.source.is_here()).then(|| format!(" on {}", record.peer_name)),
            (!record.remark.is_empty()).then(|| format!(": {}", record.remark)),
        ];
        self.note(&String::from_iter(parts.into_iter().flatten())).await
    }
}

impl Observer for Console {
    async fn progress(&mut self, status: &GridJobStatus, results: i64) -> Result<()> {
        self.bar.set_length(status.tasks.unsigned_abs());
        self.bar.set_position(results.max(status.succeeded + status.failed).unsigned_abs());
        match (status.phase, status.reason) {
            (JobPhase::Running, _) => {
                self.draw(format!(
                    "{} running on {} peers, {} failed",
                    status.running, status.peers, status.failed
                ));
            }
            (_, JobReason::Preparing) => {}
            (_, JobReason::WaitingForUpload) if status.start_time.is_none() => {}
            _ if self.bar.elapsed().as_secs() == 0 => {}
            _ => self.waiting(&status.message).await?,
        }
        Ok(())
    }

    async fn waiting(&mut self, reason: &str) -> Result<()> {
        self.draw(reason.into());
        if self.bar.is_hidden() && std::mem::replace(&mut self.waiting_for, reason.into()) != reason {
            self.note(&format!("waiting: {reason}")).await?;
        }
        self.flush().await
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.clear();
    }
}
