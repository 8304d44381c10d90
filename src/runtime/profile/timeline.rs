//! A timeline in Chrome's trace event format, which Perfetto opens.

use super::recorder::{Event, Record, Row};
use crate::encoding::json::quoted;
use std::{
    fmt,
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

/// Each rank is a process with one thread, and each stretch of a call a slice of that.
pub struct Timeline {
    file: BufWriter<File>,
    is_empty: bool,
}

impl Timeline {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::new(File::create(path)?);
        file.write_all(br#"{"traceEvents":["#)?;
        Ok(Self { file, is_empty: true })
    }

    pub fn add(mut self, rank: usize, record: &Record) -> io::Result<Self> {
        let name = format!(r#""name":"rank {rank}""#);
        self.write(rank, r#""ph":"M","name":"process_name""#, &name)?;
        self.write(rank, r#""ph":"M","name":"thread_name""#, &name)?;
        self.write(
            rank,
            r#""ph":"M","name":"process_sort_index""#,
            format!(r#""sort_index":{rank}"#),
        )?;

        let names_of = |row: &Row| (quoted(&row.operation), quoted(&row.place));
        let names = Vec::from_iter(record.rows.iter().map(names_of));
        for &Event(row, start, time, waiting, late_rank) in &record.events {
            let (operation, place) = &names[row];
            let [start, time, waiting] =
                [start, time, waiting].map(|nanoseconds| nanoseconds as f64 / 1e3);
            let late_rank = late_rank.map_or("null".into(), |rank| rank.to_string());
            self.write(
                rank,
                format_args!(r#""ph":"X","name":{operation},"ts":{start},"dur":{time}"#),
                format_args!(r#""on":{place},"waiting_us":{waiting},"waited_for":{late_rank}"#),
            )?;
        }
        Ok(self)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.write_all(b"\n]}\n")?;
        self.file.flush()
    }

    fn write(
        &mut self,
        rank: usize,
        fields: impl fmt::Display,
        args: impl fmt::Display,
    ) -> io::Result<()> {
        let separator = if std::mem::take(&mut self.is_empty) { "\n" } else { ",\n" };
        write!(self.file, r#"{separator}{{{fields},"pid":{rank},"tid":{rank},"args":{{{args}}}}}"#)
    }
}
