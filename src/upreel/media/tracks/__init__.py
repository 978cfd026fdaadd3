"""Audio, subtitles, chapters and timecode."""
