string text
float32 audio_time
float32 transcription_time
