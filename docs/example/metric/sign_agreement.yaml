sign_agreement:
  _target_: sign_agreement.SignAgreement
  threshold: 0.01
