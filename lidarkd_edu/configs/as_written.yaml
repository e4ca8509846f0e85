# The paper's own loss, for any preset:
#   L_total = λ_v CE(P_v) + λ_r CE(P_r) + λ_s CE(P_s) + α (KL(P_v ‖ P_r) + KL(P_v ‖ P_s))
# The paper's P_v reads all three streams, so it cannot be deployed. Here both that fused head and
# the student's own get its CE, and the student gets its KL. The paper gives no values for λ and α.
fusion: {scales: 1, shortcut: false}
loss:
  lambda_v: 1
  lambda_r: 1
  lambda_s: 1
  lambda_fused: 1
  lambda_coarse: null
  kl: reverse
  temperature: 1
  distill_fused: false
  lovasz: 0
  class_weight_power: 0
augmentation: {mix: 0, paste: 0, simulated_scans: 0}
