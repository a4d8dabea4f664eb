foveal_folder(text/grammar USES text/tokenizer)
