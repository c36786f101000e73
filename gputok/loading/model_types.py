"""Which tokenizer class `AutoTokenizer` of transformers 5.27 takes for a model type in config.json."""

from __future__ import annotations

PLAIN = "TokenizersBackend"

_MODEL_TYPES = {
    PLAIN: """
        EvollaModel arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 ernie4_5_moe
        flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode
        gradium_phonon_tts granite granitemoe granitemoehybrid granitemoeshared h2ovl_chat hyperclovax
        hyperclovax_vlm internlm2 internlm3 iquestcoder jamba kimi_k25 kimi_linear kosmos-2 llava llava_next
        mimo_v2_flash minicpm3 minicpm_ocr minicpmv minicpmv4_6 minicpmv4_7 minimax_m2 ministral ministral3
        mistral mistral3 mistral_large4 mixtral modernbert modernbert-decoder molmo molmo2 nemo_speechlm
        nemotron nvfp4 nystromformer olmo2 olmo3 olmo_hybrid omniasr opencua openvla paddleocr_vl pegasus_x
        persimmon phi3 phi3_v phimoe pix2struct pixtral pocket_tts smolvlm stablelm step3_vl umt5 vipllava
        voxtral voxtral_realtime xlm-roberta-xl
        """,
    "BertTokenizer": """
        align bark bert blip bros chinese_clip convbert distilbert electra ernie flava git grounding-dino
        layoutlm megatron-bert mm-grounding-dino nezha nomic_bert qdqbert realm retribert squeezebert tvp
        vilt visual_bert
        """,
    "EsmTokenizer": "esm",
    "EsmcTokenizer": "esmc esmfold2",
    "GPT2Tokenizer": """
        blip-2 codegen dbrx emu3 gpt2 gpt_neo gptj hyperclovax_vision_v2 instructblip instructblipvideo
        jais2 opt phi starcoder2
        """,
    "RobertaTokenizer": """
        bart bridgetower clap data2vec-text ibert lilt longformer mega mra roberta roberta-prelayernorm
        """,
}
CLASS_OF_MODEL_TYPE = {kind: name for name, kinds in _MODEL_TYPES.items() for kind in kinds.split()}

_WITH_ANOTHER_CLASS = """
    aimv2 albert audioflamingo3 aya_vision barthez bartpho bert-generation bert-japanese bertweet big_bird
    biogpt blenderbot blenderbot-small byt5 camembert canine clip clipseg clvp code_llama cohere cohere2
    colqwen2 cosmos3_omni cpm cpmant ctrl data2vec-audio deberta deberta-v2 dia diffusion_gemma dots3_note
    dpr ergo falcon_mamba fastspeech2_conformer flaubert florence2 fnet fsmt fun_asr_nano funnel gemma
    gemma2 gemma3 gemma3_text gemma3n gemma3n_text gpt-sw3 gpt_neox gpt_neox_japanese granite_speech5_ctc
    groupvit gte herbert hubert hunyuan_vl idefics idefics2 internvl jina_embeddings_v3 lasr_ctc
    lasr_encoder layoutlmv2 layoutlmv3 layoutxlm led lighton_ocr llava_onevision1_5 luke lxmert m2m_100
    mamba mamba2 marian markuplm mbart mbart50 metaclip_2 mgp-str mluke mobilebert moss_transcribe_diarize
    mpnet mpt mt5 musicgen musicgen_melody mvp myt5 nemotron3_5_asr nemotron_asr_streaming nllb nllb-moe
    nougat olmo olmoe omdet-turbo omniasr_ctc oneformer openai-gpt ovis2 owlv2 owlvit parakeet_ctc
    parakeet_rnnt parakeet_tdt pegasus perceiver phobert plbart pp_formulanet prophetnet qianfan_ocr qwen2
    qwen2_5_omni qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text
    qwen3_5_text qwen3_asr qwen3_moe qwen3_next qwen3_omni_moe qwen3_vl qwen3_vl_moe qwen4 qwen4_exp
    qwen4_moe qwen4_moe_text qwen4_text rag recurrent_gemma reformer rembert roc_bert roformer rwkv sam3
    sam3_video seamless_m4t seamless_m4t_v2 shieldgemma2 siglip siglip2 speech_to_text speecht5 splinter
    switch_transformers t5 t5gemma tapas tipsv2 trocr udop unispeech unispeech-sat vibevoice videoprism vits
    wav2vec2 wav2vec2-bert wav2vec2-conformer wav2vec2_phoneme whisper xclip xglm xlm xlm-roberta xlnet
    xlstm xmod yoso zaya
    """
# These have a class that gputok does not reproduce. A type that is in neither table gets the plain class.
TYPES_WITH_ANOTHER_CLASS = frozenset(_WITH_ANOTHER_CLASS.split())

# For these, the model type's class is used even when the folder names a different one.
TYPES_THAT_OVERRULE = frozenset(
    ["hyperclovax_vision_v2", "qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp", "siglip2"]
)
